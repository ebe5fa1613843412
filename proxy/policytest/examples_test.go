package policytest_test

import (
	"cmp"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz/policy"
	"dockgate/proxy"
	"dockgate/proxy/policytest"
)

func TestEveryExamplePassesItsCases(t *testing.T) {
	examples, err := filepath.Glob("../../configs/admission/*")
	if err != nil || len(examples) == 0 {
		t.Fatal("no examples", err)
	}
	for _, example := range examples {
		t.Run(filepath.Base(example), func(t *testing.T) {
			t.Parallel()
			mustPass(t, filepath.Join(example, "test.yaml"), "")
		})
	}
}

// mustPass runs a table of cases under the policy in dir, or else under its own.
func mustPass(t *testing.T, table, dir string) {
	t.Helper()
	file, err := policytest.Read(table)
	if err != nil {
		t.Fatal(err)
	}
	gateway := proxy.New(file.Daemon, "system:dockgate", t.TempDir(), slog.Default())
	if gateway.Policy, err = policy.Open(policy.Options{Dir: cmp.Or(dir, file.Policy), LookupUser: "system:dockgate"}); err != nil {
		t.Fatal(err)
	}
	for _, result := range file.Run(t.Context(), gateway) {
		// A policy that fails also denies, which must not pass for the rule at work.
		if !result.Passed || strings.Contains(result.Message, "resulted in error") {
			t.Errorf("%+v", result)
		}
	}
}
