// Package bindspec reads the binds of every client's system, for both the client and the gateway.
package bindspec

import "regexp"

var syntax = regexp.MustCompile(`(?s)^((?:/|\\\\|[A-Za-z]:[\\/])[^:]*):(/[^:]*)(?::(.*))?$`)

// Split reads "SOURCE:TARGET[:MODE]" whose source is an absolute path on Linux, macOS or Windows.
// It reports false for any other text.
func Split(text string) (source, target, mode string, ok bool) {
	parts := syntax.FindStringSubmatch(text)
	if parts == nil {
		return "", "", "", false
	}
	return parts[1], parts[2], parts[3], true
}
