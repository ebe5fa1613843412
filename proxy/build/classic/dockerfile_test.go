package classic

import (
	"errors"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"dockgate/authz/host"
	"dockgate/proxy/build"
)

// ungranted has every image, under an ID that shows what was asked for, and no grant.
type ungranted struct{ triggers []string }

func (p ungranted) image(_ string, wanted base) (*build.Image, error) {
	image := &build.Image{ID: "id:" + strings.Map(func(r rune) rune {
		if r < '-' || r > 'z' || r == '\\' || r == '`' || r == '<' {
			return '_'
		}
		return r
	}, wanted.name+wanted.platform)}
	image.Config.OnBuild = p.triggers
	return image, nil
}
func (ungranted) sameOnHost(name string, _ *build.Image) (bool, error) { return name == "lent", nil }
func (ungranted) require(need host.Need) error                         { return errors.New(need.Name) }
func (ungranted) mayFetch() bool                                       { return false }

var dockerfiles = []struct{ typed, sent string }{
	{"FROM a", "FROM id:a"},
	{"\ufeff# c\r\n\r\nfrom a as B\r\nRUN x \\\r\n# c\r\n y\r\nFROM b", "\n\nFROM id:a AS b\nRUN x  y\n\n\nFROM b"},
	{"# escape=`\nFROM a\nRUN x `\ny\\", "# escape=`\nFROM id:a\nRUN x y\\"},
	{"ARG A=a B=$A\nARG C=${A}c GIVEN=no\nFROM $C$B$GIVEN$UNDECLARED", "ARG A=a B=$A\nARG C=${A}c GIVEN=no\nFROM id:acyes"},
	{"FROM scratch\nARG A=a\nFROM ${A:-b}", "FROM scratch\nARG A=a\nFROM id:b"},
	{"ARG P=linux/arm64\nFROM --platform=$P a", "ARG P=linux/arm64\nFROM --platform=linux/arm64 id:alinux/arm64"},
	{
		"FROM a AS s\nCOPY --from=s x y\nFROM b\nCOPY --from=S x y\nCOPY --from=0 x y",
		"FROM id:a AS s\nCOPY --from=id:s [\"x\",\"y\"]\nFROM id:b\nCOPY --from=S [\"x\",\"y\"]\nCOPY --from=0 [\"x\",\"y\"]",
	},
	{"FROM a AS target\nFROM b", "FROM id:a AS target"},
	{"FROM a\nADD $X h't'tp://x lib/$X /", `FROM id:a` + "\n" + `ADD ["./$X","./h't'tp://x","lib/$X","/"]`},
	{"ARG A=${B:?}\nFROM a", "ARG A=${B:?}\nFROM id:a"},

	{"FROM a\nADD https://x /", "refused: remote-fetch"},
	{"FROM a\nRUN <<E\nFROM b\nE", "refused: here-document"},
	{"FROM a\nRUN x \\\\\nFROM b", "refused: cannot end with"},
	{"FROM a\nCOPY --chown=\"1 --from=b\" x y", "refused: a flag has"},
	{"ARG P=\"x b AS\"\nFROM --platform=$P a", "refused: failed to parse platform"},
	{"FROM $A", "refused: should not be blank"},
	{"ARG A=aaaa\nFROM ${A//a/${A//a/$A}}", "refused: limits for FROM"},
	{"FROM a\n" + strings.Repeat("COPY --from=a x y\n", 1024), "refused: more than 1024"},
	{"FROM a\nRUN <<E " + strings.Repeat("${a:-\\\n", 5000), "refused: 4096 braces"},
	{"FROM a\n" + strings.Repeat("ON\\\n# c\nBUILD ", 300), "refused: 256 ONBUILDs"},
	{"FROM a AS a\nONBUILD RUN x\n" + strings.Repeat("FROM a\n", 300), "refused: 256 ONBUILD instructions"},
	{"FRUM a", "refused: line 1"},
}

var someOptions = options{target: "TARGET", args: map[string]*string{"GIVEN": new("yes"), "UNDECLARED": new("x"), "A": nil}}

func TestDockerfilesNameImagesByID(t *testing.T) {
	for _, c := range dockerfiles {
		got, err := rewrite([]byte(c.typed), someOptions, ungranted{})
		if want, refused := strings.CutPrefix(c.sent, "refused: "); refused {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.80q: got %v, want %q", c.typed, err, want)
			}
		} else if err != nil {
			t.Errorf("%q: %v", c.typed, err)
		} else if string(got.text) != c.sent {
			t.Errorf("%q: got %q, want %q", c.typed, got.text, c.sent)
		}
	}
}

func TestTriggersOfABaseAreChecked(t *testing.T) {
	for trigger, want := range map[string]string{
		"RUN make":                       "",
		"ADD src/$NAME /":                "",
		"COPY --from=first a b":          "",
		"COPY --from=lent a b":           "",
		"COPY --from=other a b":          "would read the host's image",
		"ADD http://a /":                 "remote-fetch",
		"ADD $A /":                       "remote-fetch",
		"# escape=`\nCOPY --from=`a b c": "unchecked-build",
	} {
		_, err := rewrite([]byte("FROM scratch AS first\nFROM base"), options{}, ungranted{[]string{trigger}})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", trigger, err, want)
		}
	}
}

// FuzzDockerfile reads what is sent as the daemon does. Whatever was typed, it must name no image
// but by ID, fetch no URL, and have one instruction to a line.
func FuzzDockerfile(f *testing.F) {
	for _, c := range dockerfiles {
		f.Add(c.typed[:min(len(c.typed), 200)])
	}
	f.Fuzz(func(t *testing.T, typed string) {
		sent, err := rewrite([]byte(typed), someOptions, ungranted{})
		if err != nil {
			return
		}
		file, err := parser.Parse(strings.NewReader(string(sent.text)))
		if err != nil {
			return // the daemon refuses it too
		}
		if len(file.AST.Children) != len(sent.steps) {
			t.Fatalf("%q has other steps than were checked", sent.text)
		}
		stages, current := map[string]bool{}, ""
		pinned := func(name string) bool { return strings.HasPrefix(name, "id:") || stages[strings.ToLower(name)] }
		for _, node := range file.AST.Children {
			safe := node.StartLine == node.EndLine
			switch instruction, _ := instructions.ParseInstruction(node); in := instruction.(type) {
			case *instructions.Stage:
				stages[current] = true
				safe = safe && (in == nil || in.BaseName == "scratch" || pinned(in.BaseName))
				if in != nil {
					current = in.Name
				}
			case *instructions.CopyCommand:
				safe = safe && (in == nil || pinned(in.From) || strings.Trim(in.From, "+-0123456789") == "")
			case *instructions.AddCommand:
				for i := 0; in != nil && i < len(in.SourcePaths); i++ {
					env := shell.EnvsFromSlice([]string{"X=http://x"})
					source, _, _ := shell.NewLex(file.EscapeToken).ProcessWord(in.SourcePaths[i], env)
					safe = safe && !strings.HasPrefix(source, "http://") && !strings.HasPrefix(source, "https://")
				}
			}
			if !safe {
				t.Fatalf("%q became %q", typed, node.Original)
			}
		}
	})
}
