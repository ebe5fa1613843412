package classic

import (
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"pgregory.net/rapid"
)

func TestDockerfilesThatWouldSwellAreRefused(t *testing.T) {
	const tooLarge, tooMuchMetadata = "limit of 4096 KiB", "limit of 512 KiB"
	doubled := func(times int) string { return "ENV a=12345678\n" + strings.Repeat("ENV a=$a$a\n", times) }
	for _, c := range []struct{ name, instructions, want string }{
		{"ENV", doubled(21), tooLarge},
		{"ENV in the old form", "ENV a 1\n" + strings.Repeat("ENV a ${a}${a}\n", 30), tooLarge},
		{"ARG", "ARG a=1\n" + strings.Repeat("ARG a=$a$a\n", 30), tooLarge},
		{"a name from a variable", "ENV n=a a=1\n" + strings.Repeat("ENV $n=$a$a\n", 30), tooLarge},
		{"a quoted name", strings.Repeat("ENV 'a'=$a$a\n", 30), tooLarge},
		{"defaults", "ENV a=1\n" + strings.Repeat("ENV a=${b:-$a}${a:+$a}\n", 30), tooLarge},
		{"replacing", "ENV a=aaaa\n" + strings.Repeat("ENV a=${a//a/$a}\n", 5), tooLarge},
		{"COPY", doubled(12) + "COPY " + strings.Repeat("$a", 100) + " /", tooLarge},
		{"COPY in JSON", doubled(12) + `COPY ["` + strings.Repeat(`\u0024a`, 100) + `", "/"]`, tooLarge},
		{"a flag", doubled(12) + "COPY --chown=" + strings.Repeat("$a", 100) + " x /", tooLarge},
		{"a build argument", "ARG BIG\nENV a=" + strings.Repeat("$BIG", 100), tooLarge},
		{"the history of RUN", "ARG BIG\n" + strings.Repeat("RUN :\n", 100), tooLarge},
		{"stages", doubled(12) + strings.Repeat("FROM s\n", 100), tooLarge},
		{"ONBUILD", "ENV a=1\n" + strings.Repeat("ONBUILD ENV a=$a$a\n", 30) + "FROM s", tooLarge},
		{"ranges", "EXPOSE" + strings.Repeat(" 1-65535", 5), tooLarge},
		{"ranges in a variable", "ENV r=\"1-65535 \"\nEXPOSE $r$r$r$r$r", tooLarge},
		{"LABEL", doubled(15) + "LABEL l=$a$a", tooMuchMetadata},
		{"LABEL in an earlier stage", doubled(15) + "LABEL l=$a$a\nFROM scratch", tooMuchMetadata},
		{"VOLUME", doubled(15) + "VOLUME /$a$a", tooMuchMetadata},
		{"WORKDIR", doubled(15) + "WORKDIR $a\nWORKDIR $a", tooMuchMetadata},

		{"paths", strings.Repeat("ENV PATH=/opt/bin:$PATH LIB=/opt/lib${LIB:+:$LIB}\n", 200), ""},
		{"versions", "ARG V=1.2.3\nENV U=${V//./_}\nENV D=${U//_/-}\nENV URL=https://x/$V/$U/$D.tgz\nLABEL u=$URL", ""},
		{"dotted names", strings.Repeat("ENV discovery.seed-hosts=$A,$B\n", 100), ""},
		{"ports", "ENV A=1 B=2\nEXPOSE 80 10000-20000/udp $A-$B" + strings.Repeat(" ${PORT:-80}", 20), ""},
		{"a certificate", "ARG BIG\n" + strings.Repeat("RUN :\n", 20), ""},
	} {
		given := options{args: map[string]*string{}}
		if strings.Contains(c.instructions, "BIG") {
			given.args["BIG"] = new(strings.Repeat("x", 64<<10))
		}
		_, err := rewrite([]byte("FROM base AS s\n"+c.instructions), given, ungranted{})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}

func TestChangesThatWouldSwellAreRefused(t *testing.T) {
	env := []string{"BIG=" + strings.Repeat("x", 300<<10)}
	if err := CheckChanges([]string{"LABEL a=$BIG", `CMD ["sh"]`}, env); err != nil {
		t.Error(err)
	}
	for _, changes := range [][]string{{"LABEL a=$BIG", "LABEL b=$BIG"}, {strings.Repeat("ENV BIG=$BIG$BIG\n", 4)}} {
		if err := CheckChanges(changes, env); err == nil || !strings.Contains(err.Error(), "more than the limit") {
			t.Errorf("%q: got %v", changes, err)
		}
	}
}

func TestNoWordExpandsPastItsBound(t *testing.T) {
	parts := []string{"$", "a", "b", "${a", "${b", "$a", "$0", "}", "/", "//", ":-", ":+", "+", "#", "?", "*", "'", `"`, `\`, " "}
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 12).Draw(t, "parts"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		word, a, b := text.Draw(t, "word"), text.Draw(t, "a"), strings.Repeat("ab", 50)
		sizes := newBound(encodedSize)
		sizes.set("a", encodedSize(a))
		sizes.set("b", encodedSize(b))
		expanded, _, err := shell.NewLex('\\').ProcessWord(word, shell.EnvsFromSlice([]string{"a=" + a, "b=" + b}))
		if err == nil && len(expanded) > sizes.of(word) {
			t.Fatalf("%q has %d bytes, past %d", expanded, len(expanded), sizes.of(word))
		}
	})
}
