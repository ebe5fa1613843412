package authz

import "testing"

func TestBoundsAreWithinThoseThatTakeLessAway(t *testing.T) {
	const job, inner, beside = "ci.aaaaaaaaaa", "ci.aaaaaaaaaa.bbbbbbbbbb", "ci.cccccccccc"
	for _, c := range []struct {
		bounds, wider Bounds
		want          bool
	}{
		{Bounds{}, Bounds{}, true},
		{Bounds{Sandbox: job}, Bounds{}, true},
		{Bounds{Sandbox: inner}, Bounds{Sandbox: job}, true},
		{Bounds{}.WithRoles("view", "edit"), Bounds{}.WithRoles("edit"), true},
		{Bounds{}, Bounds{Sandbox: job}, false},
		{Bounds{Sandbox: job}, Bounds{Sandbox: inner}, false},
		{Bounds{Sandbox: beside}, Bounds{Sandbox: job}, false},
		{Bounds{Sandbox: job}, Bounds{}.WithRoles("edit"), false},
		{Bounds{}.WithRoles("view"), Bounds{}.WithRoles("edit"), false},
	} {
		if got := c.bounds.Within(c.wider); got != c.want {
			t.Errorf("%+v within %+v: got %v", c.bounds, c.wider, got)
		}
	}
}

// The gateway's marker tags and the tenants of builds have dots too.
func TestOnlyASandboxsNameHasAnOuterOne(t *testing.T) {
	for name, want := range map[string]string{
		"ci.aaaaaaaaaa": "ci", "ci.aaaaaaaaaa.bbbbbbbbbb": "ci.aaaaaaaaaa",
		"ci": "", "aaaaaaaaaa": "", ".aaaaaaaaaa": "", "host.own": "", "gate.void": "", "ci.1": "",
	} {
		if got, is := Outer(name); got != want || is != (want != "") {
			t.Errorf("Outer(%q) = %q, %v", name, got, is)
		}
	}
	if Inside("ci-2", "ci") {
		t.Error("a namespace lies inside one whose name it starts with")
	}
}
