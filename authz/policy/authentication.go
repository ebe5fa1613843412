package policy

import (
	"dockgate/authz"
	"dockgate/authz/oidc"
)

// compileAuthentication contacts no provider: one that is down must not stop the policy from loading.
func (l *loader) compileAuthentication() {
	documents := l.take("AuthenticationConfiguration")
	if len(documents) == 0 {
		return
	}
	first := documents[0]
	for _, d := range documents[1:] {
		d.Failf("there is already an AuthenticationConfiguration at %s:%d; merge the two", first.File, first.Line)
	}
	var body struct{ JWT []oidc.Config }
	if !first.Decode(&body) {
		return
	}
	var err error
	l.snapshot.Issuers, err = oidc.Compile(body.JWT)
	first.At("jwt").Fail(err)
	l.checkProvidersSubjects()
}

// checkProvidersSubjects warns of each subject that is spelled as in a token, and so matches no certificate.
func (l *loader) checkProvidersSubjects() {
	for _, d := range l.documents {
		for _, field := range []string{"subjects", "spec.defaultFor", "spec.personalFor"} {
			list := d.At(field)
			for i := 0; list.Node != nil && i < len(list.Node.Content); i++ {
				if name := list.At(authz.Item("", i) + ".name"); name.Node != nil {
					name.Warn(l.snapshot.Issuers.CheckSpelling(name.Node.Value))
				}
			}
		}
	}
}
