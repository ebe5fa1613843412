package engine

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite docs/reference/routes.md")

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const referenceHead = `# Routes

Every endpoint of the Engine API, and the rights that it takes. Any other is refused, but for dockgate's own
[port forwarding](#port-forwarding) and [mirrors](#mirrors). In a path, ` + "`{*}`" + ` is any text and
` + "`{}`" + ` is one segment. A right with no resource is granted by ` + "`nonResourceURLs`" + `. "Also" lists the rights on other objects
that the request names. With ¹, the caller must hold the [privileges](security.md) that the object holds.

<!-- Generated from engine/routes.go: go test ./engine -run Reference -update -->

| Call | Right | Also |
|---|---|---|
`

func TestTheRouteReferenceIsCurrent(t *testing.T) {
	page := referenceHead
	for _, route := range Routes {
		call, right := route.Endpoint, "`"+string(route.Right)+"`"
		if route.When != "" {
			call += "?" + route.When + "="
		}
		var also []string
		for _, field := range route.Fields {
			mark := ""
			if field.Touches {
				mark = "¹"
			}
			if field.Main {
				right += mark
				mark = ""
			}
			for _, need := range field.Rights {
				if text := "`" + string(need) + "`" + mark; !slices.Contains(also, text) {
					also = append(also, text)
				}
			}
		}
		if route.Has(Ends) {
			right += ", or [`" + string(Recreate) + "`](roles.md#updaters)"
		}
		if route.Env != nil {
			also = append(also, "`"+string(route.EnvRight)+"`, or the values are blank")
		}
		page += fmt.Sprintf("| `%s` | %s | %s |\n", call, right, strings.Join(also, ", "))
	}
	const file = "../docs/reference/routes.md"
	written, _ := os.ReadFile(file) // a missing page differs too
	if _, sections, found := strings.Cut(string(written), "\n## "); found {
		page += "\n## " + sections // which are written by hand
	}
	if *update {
		if err := os.WriteFile(file, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	if diff := cmp.Diff(string(written), page); diff != "" {
		t.Errorf("run go test ./engine -run Reference -update\n%s", diff)
	}
}
