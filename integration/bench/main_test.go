// Package bench measures dockgate beside other proxies and beside the daemon's own socket.
// Run it with `make bench`; docs/performance.md gives the method.
package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"dockgate/integration/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// rounds is how often each contender takes its turn at a case.
const rounds = 9

// interleave gives each of n contenders a turn to warm up and then one in each round, starting
// each round with the next of them, so that a noisy moment and the order hit all alike.
func interleave[T any](n int, lock func(contender int) T) [][]T {
	results := make([][]T, n)
	for round := range rounds + 1 {
		for i := range n {
			contender := (round + i) % n
			if result := lock(contender); round > 0 {
				results[contender] = append(results[contender], result)
			}
		}
	}
	return results
}

// median is the middle of value(round) over the rounds.
func median(value func(round int) float64) float64 {
	values := make([]float64, rounds)
	for round := range values {
		values[round] = value(round)
	}
	slices.Sort(values)
	return values[rounds/2]
}

// verdict sets a ratio beside its target. A target of 0 means that there is none.
func verdict(ratio, target float64) string {
	switch {
	case target == 0:
		return fmt.Sprintf("%.2f\t", ratio)
	case ratio <= target:
		return fmt.Sprintf("%.2f\tat most %.2f: met", ratio, target)
	}
	return fmt.Sprintf("%.2f\tat most %.2f: MISSED", ratio, target)
}

// table is a header and rows, with tabs between their cells.
type table []string

func (t *table) add(format string, args ...any) { *t = append(*t, fmt.Sprintf(format, args...)) }

func (t *table) print(b *testing.B) {
	b.Helper()
	if len(*t) == 1 {
		return
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\n%s\n\n", strings.Join(*t, "\n"))
	testbed.Check(b, w.Flush())
}
