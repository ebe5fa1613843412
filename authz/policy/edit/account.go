package edit

import "dockgate/authz/policy"

// AddAccount is [AddUser] for a user with no certificate to carry the namespace: it also moves
// the user to that namespace's defaultFor, and out of any other's.
func AddAccount(dir, user, role, namespace string, check func(*policy.Snapshot) error) error {
	return apply(dir, false, func(e *Editor) error {
		if err := check(e.Snapshot); err != nil {
			return err
		}
		if err := e.SetDefault(userSubject(user), namespace); err != nil {
			return err
		}
		return e.bindUser(user, role, namespace)
	})
}
