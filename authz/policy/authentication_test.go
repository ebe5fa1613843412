package policy

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"dockgate/authz/policy/internal/fixture"
)

const authentication = `kind: AuthenticationConfiguration
jwt:
- issuer:
    url: https://id.example.com
    audiences: [dockgate]
  client: {id: dockgate}
  claimMappings:
    username: {claim: email, prefix: "oidc:"}
    groups: {claim: groups, prefix: "oidc:"}
- issuer:
    url: https://ci.example.com
    audiences: [docker]
  claimMappings:
    username: {expression: claims.sub, prefix: "ci:"}
  claimValidationRules:
  - {claim: owner, requiredValue: acme}
  userValidationRules:
  - {expression: "user.username != 'ci:x'"}
`

func TestEachMistakeInAuthenticationHasItsLine(t *testing.T) {
	for _, c := range []struct {
		old, new string
		line     int
		want     string
	}{
		{"https://id.", "http://id.", 4, "must be an https URL"},
		{"id.example.com", "id.example.com/?a=b", 4, "a query"},
		{"https://ci.", "https://id.", 11, "listed twice"},
		{"[docker]", "[]", 12, "list the aud values"},
		{"[docker]", "[a, b]", 10, "must be MatchAny"},
		{"audiences: [docker]", "audience: [docker]", 12, `did you mean "audiences"`},
		{"[docker]", "[docker]\n    certificateAuthority: ca.pem", 13, "no PEM certificate"},
		{"[docker]", "[docker]\n    discoveryURL: https://ci.example.com/", 13, "differs from url"},
		{"[docker]", "[docker]\n  client: {id: docker}", 13, "only one issuer"},
		{"[docker]", "[docker]\n  certificateTTL: 25h", 13, "to 24h"},
		{"{id: dockgate}", "{id: other}", 6, "to issuer.audiences"},
		{"{id: dockgate}", "{id: dockgate, redirectURL: 'http://example.com/'}", 6, "on the loopback"},
		{`, prefix: "ci:"`, "", 14, "prefix: is missing"},
		{`"ci:"`, `"ci"`, 14, "and then a colon"},
		{`"ci:"`, `"ci:x:"`, 14, "and then a colon"},
		{`"ci:"`, `"system:"`, 14, "own names"},
		{`"ci:"`, `"unix:"`, 14, "own names"},
		{`groups, prefix: "oidc:"`, `groups, prefix: "system:"`, 9, "own names"},
		{`"ci:"`, `"oidc:"`, 14, "belongs to https://id.example.com"},
		{"claims.sub,", "claims.sub, claim: sub,", 14, "either claim or expression"},
		{"claims.sub", "claim.sub", 14, "undeclared reference"},
		{"claims.sub", "'1'", 14, "must be a string"},
		{"claims.sub", "claims.email", 14, "email_verified"},
		{"requiredValue: acme", "expression: 'true'", 16, "either claim and requiredValue"},
		{"user.username", "user.usrname", 18, `did you mean "username"`},
		{"jwt:", "---\nkind: AuthenticationConfiguration\njwt:", 3, "merge the two"},
	} {
		_, err := Load(Options{Dir: fixture.Folder(t, "p.yaml", strings.Replace(authentication, c.old, c.new, 1))})
		problems, _ := errors.AsType[Problems](err)
		if len(problems) != 1 || problems[0].Line != c.line || !strings.Contains(problems[0].Message, c.want) {
			t.Errorf("with %s: want only line %d: %s\ngot %v", c.new, c.line, c.want, err)
		}
	}
}

func TestSubjectThatNoCertificateCanHoldGetsItsSpelling(t *testing.T) {
	binding := bindingHead + "roleRef: {kind: ClusterRole, name: view}\n" +
		`subjects: [{kind: Group, name: 'oidc:CORP\staff'}, {kind: Group, name: 'oidc:CORP%5Cops'}, {kind: Group, name: 'CORP\ops'}]`
	snapshot, err := Load(Options{Dir: fixture.Folder(t, "a.yaml", authentication, "b.yaml", binding)})
	fixture.Check(t, err)
	if len(snapshot.Warnings) != 1 || !strings.Contains(snapshot.Warnings[0].Message, `write "oidc:CORP%5Cstaff"`) {
		t.Errorf("warnings: %v", snapshot.Warnings)
	}
}

func TestTheDocumentedIssuersLoad(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(fixture.Read(t, "../../docs/reference/oidc.md"), -1)
	if len(blocks) != 2 {
		t.Fatalf("%d examples, want one for people and one for CI", len(blocks))
	}
	snapshot, err := Load(Options{Dir: fixture.Folder(t, "p.yaml", strings.Replace(blocks[0][1], "---\n", blocks[1][1]+"---\n", 1))})
	fixture.Check(t, err)
	if len(snapshot.Issuers) != 2 || len(snapshot.Warnings) > 0 {
		t.Errorf("%d issuers, and the warnings %v", len(snapshot.Issuers), snapshot.Warnings)
	}
}
