//go:build !unix

package budget

// freeSpace is not needed here: only the client commands run on such a system, and they spool nothing.
func freeSpace(string) (free int64, known bool) { return 0, false }
