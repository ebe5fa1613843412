//go:build !windows

package main

import "testing"

// FuzzLifetime checks that a lifetime is above zero, and is never printed as another.
func FuzzLifetime(f *testing.F) {
	for _, seed := range []string{"90d", "12h", "1h30m", "0d", "-1h", "65535d", "2000001h", "1.5d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, again lifetime
		if first.Set(text) != nil {
			return
		}
		if err := again.Set(first.String()); first <= 0 || err == nil && again != first {
			t.Errorf("%q is %v, and then %v: %v", text, &first, &again, err)
		}
	})
}
