package host_test

import "testing"

func TestOnlyAContainersOwnNamespaceCgroupNeedsNoGrant(t *testing.T) {
	const privilege = "privileges host-cgroups"
	for _, c := range []struct{ name, parent, want string }{
		{"ns-team-a__web", "/dockgate/ns-team-a", ""},
		{"ns-team-a.job__web", "dockgate-team_a.slice", ""},
		{"ns-team-a__web", "/dockgate/ns-bob", privilege},
		{"ns-team-a__web", "/dockgate/ns-team-a/../..", privilege},
		{"web", "/dockgate/ns-team-a", privilege},
	} {
		needs(t, `POST /containers/create?name=`+c.name+` {"HostConfig":{"CgroupParent":"`+c.parent+`"}}`, nil, c.want)
	}
}
