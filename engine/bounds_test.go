package engine

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestBoundsCountStructureAndNotText(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	zeros := func(count int) string { return "[0" + strings.Repeat(",0", count-1) + "]" }
	for body, passes := range map[string]bool{
		nested(MaxDepth): true, nested(MaxDepth + 1): false,
		zeros(MaxValues): true, zeros(MaxValues + 1): false,
		`["\"` + nested(MaxDepth) + zeros(MaxValues) + `"]`: true,
		`["\\",` + nested(MaxDepth) + `]`:                   false,
	} {
		if err := checkBounds([]byte(body)); (err == nil) != passes {
			t.Errorf("%.80s: %v", body, err)
		}
	}
}

// FuzzBounds checks that no valid text hides from the scan what follows it.
func FuzzBounds(f *testing.F) {
	f.Add(`{"a\\":["\"]",{}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		deep := "[" + text + "," + strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth+1)
		if json.Valid([]byte(text)) && checkBounds([]byte(deep)) == nil {
			t.Errorf("%s passed", deep)
		}
	})
}
