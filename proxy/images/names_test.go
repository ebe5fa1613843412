package images

import (
	"strings"
	"testing"

	"github.com/distribution/reference"
	"pgregory.net/rapid"
)

const alice = Namespace("alice")

var someHex = strings.Repeat("ab", 32)

// Daemons hold these names, so no row may ever change.
func TestStoredNamesKeepTheirFormat(t *testing.T) {
	for plain, want := range map[string]string{
		"app":                      "docker.io/library/app",
		"app:V1":                   "docker.io/library/app:V1",
		"index.docker.io/me/app:1": "docker.io/me/app:1",
		"localhost/app:1":          "localhost/app:1",
		"host:5000/a/b__c:1":       "host_5000/a/b__c:1",
		"sha256:5000/app:1":        "sha256_5000/app:1",
		"Host/app:1":               "hex__486f7374/app:1",
		"a_b.c/app:1":              "hex__615f622e63/app:1",
		"[::1]:5000/app:1":         "hex__5b3a3a315d3a35303030/app:1",
		"app@sha256:" + someHex:    "sha256/docker.io/library/app:" + someHex,
		"app:1@sha256:" + someHex:  "sha256/docker.io/library/app:" + someHex,
	} {
		if got, err := alice.Stored(plain); got != "dockgate.invalid/alice/"+want {
			t.Errorf("Stored(%q) = %q, %v; want %q", plain, got, err, want)
		}
	}
	if got := alice.Hidden("sha256:" + someHex); got != "dockgate.invalid/alice/id:"+someHex {
		t.Errorf("Hidden = %q", got)
	}
}

func TestNamesThatCannotBeStored(t *testing.T) {
	for plain, want := range map[string]string{
		"dockgate.invalid/bob/docker.io/library/app:1": "reserved",
		"DockGate.Invalid:443/bob/app":                 "reserved",
		"App":                                          "lowercase",
		"a/../b":                                       "invalid reference format",
		someHex:                                        "64-byte",
		strings.Repeat("a", 208):                       "1 characters too long",
	} {
		if got, err := alice.Stored(plain); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Stored(%q) = %q, %v; want an error with %q", plain, got, err, want)
		}
	}
}

var (
	anyNamespace = rapid.StringMatching(`[ab](-{0,2}[ab1]){0,2}`)
	anyName      = rapid.StringMatching(`((localhost|sha256|id|hex__61|[aA1](-?[aB])?(\.[a1]_?b){0,2}|\[[a1F:]{2,4}\])(:0?[15])?/)?` +
		`(library/|id/|sha256/)?[ab1]((\.|_|__|--|/)[ab1]){0,3}(:[aA_1][aA_.-]{0,2})?(@sha256:[ab]{64}|@sha512:a{128})?`)
)

func TestStoredNamesAreValidAndReversible(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ns, other := Namespace(anyNamespace.Draw(t, "namespace")), Namespace(anyNamespace.Draw(t, "other"))
		named, err := Parse(anyName.Draw(t, "name"))
		if err != nil {
			t.Skip()
		}
		stored, err := ns.Stored(named.String())
		if err != nil {
			t.Fatal(err)
		}
		if parsed, err := reference.ParseNormalizedNamed(stored); err != nil || parsed.String() != stored || Owner(stored) != ns {
			t.Fatalf("the daemon reads %q as %v, %v", stored, parsed, err)
		}
		if back, ok := ns.Plain(stored); !ok || back.String() != named.String() {
			t.Fatalf("%q came back as %v", stored, back)
		}
		if _, ok := other.Plain(stored); ok != (other == ns) {
			t.Fatalf("%q reads %q: %v", other, stored, ok)
		}
		if got, want := ns.Text(`"`+stored+`": `+stored+"."), reference.FamiliarString(named); got != `"`+want+`": `+want+"." {
			t.Fatalf("text: %s", got)
		}
	})
}

func TestTextMapsOnlyOwnNames(t *testing.T) {
	for in, want := range map[string]string{
		"dockgate.invalid/alice/docker.io/library/app:1@sha256:" + someHex: "app:1@sha256:" + someHex,
		"kept " + alice.Hidden(someHex) + "\n":                             "kept sha256:" + someHex + "\n",
		"dockgate.invalid/alice2/docker.io/library/app":                    "dockgate.invalid/alice2/docker.io/library/app",
		"dockgate.invalid/alice/ and dockgate.invalid/alice/x":             "dockgate.invalid/alice/ and dockgate.invalid/alice/x",
	} {
		if got := alice.Text(in); got != want {
			t.Errorf("Text(%q) = %q", in, got)
		}
	}
	if got := alice.LongText("naming to dockgate.invalid/alice/docker.io/library/app:1 done"); got != "naming to docker.io/library/app:1 done" {
		t.Error(got)
	}
}

func FuzzStoredNames(f *testing.F) {
	for _, seed := range []string{"app:1", "Host:5000/a/b", "[::1]:1/a@sha256:" + strings.Repeat("0", 64), "dockgate.invalid/alice/hex__41/a:1.", "dockgate.invalid/alice/id:ab/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const alice, bob Namespace = "alice", "bob"
		if mapped := bob.Text(text); !strings.Contains(text, bob.Prefix()) && mapped != text {
			t.Errorf("%q became %q", text, mapped)
		}
		_ = alice.Text(text)
		stored, err := alice.Stored(text)
		if err != nil {
			return
		}
		want, _ := Parse(text)
		if got, own := alice.Plain(stored); !own || got.String() != want.String() || Owner(stored) != alice {
			t.Errorf("%q is stored as %q, which reads as %v", text, stored, got)
		}
	})
}
