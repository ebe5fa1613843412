package derive

import (
	"slices"
	"strings"
	"testing"
)

func FuzzSwitches(f *testing.F) {
	for _, seed := range []string{"CONTAINERS=1\nPOST=0", "\ufeffenvironment:\r\n  - 'EXEC=1' # why\r\n", "export POST=yes", "CONTAINER: 1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		switches, _, err := FromFile("env", text)
		if err != nil {
			return
		}
		for name := range switches {
			if !slices.Contains(switchNames, name) || !strings.Contains(strings.ReplaceAll(text, "\ufeff", ""), name) {
				t.Errorf("%q came from nowhere", name)
			}
		}
		granted, _, _ := switches.translate()
		for r := range granted {
			if r.verb == "use" || !switches.on("POST") && strings.HasPrefix(r.verb, "delete") {
				t.Errorf("%v grants %+v", switches, r)
			}
		}
	})
}

func TestAComposeEnvironmentOnOneLine(t *testing.T) {
	for _, text := range []string{"environment: {CONTAINERS: 1, POST: '0'}", `  environment: ["CONTAINERS=1", POST=0,] # old`} {
		switches, warnings, err := FromFile("compose.yaml", text)
		if err != nil || warnings != nil || len(switches) != 2 || !switches["CONTAINERS"] || switches["POST"] {
			t.Errorf("%s: got %v, %v, %v", text, switches, warnings, err)
		}
	}
}
