package policy

import (
	"math/big"
	"regexp"

	"dockgate/internal/yamlfile"
)

// unit says how a Kubernetes quantity becomes a whole number.
type unit struct {
	scale   int64
	least   int64 // the smallest amount above zero that Docker takes
	example string
}

var (
	count  = unit{1, 1, "a whole number such as 50"}
	memory = unit{1, 6 << 20, "an amount of 6Mi or more, such as 512Mi or 16Gi"}
	cpus   = unit{1e9, 1e7, "a number of CPUs from 10m up, such as 500m or 1.5"}
)

var (
	quantity = regexp.MustCompile(`^\+?((?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?)([a-zA-Z]*)$`)
	suffixes = map[string]*big.Rat{
		"n": big.NewRat(1, 1e9), "u": big.NewRat(1, 1e6), "m": big.NewRat(1, 1e3), "": big.NewRat(1, 1),
		"k": big.NewRat(1e3, 1), "M": big.NewRat(1e6, 1), "G": big.NewRat(1e9, 1),
		"T": big.NewRat(1e12, 1), "P": big.NewRat(1e15, 1), "E": big.NewRat(1e18, 1),
		"Ki": big.NewRat(1<<10, 1), "Mi": big.NewRat(1<<20, 1), "Gi": big.NewRat(1<<30, 1),
		"Ti": big.NewRat(1<<40, 1), "Pi": big.NewRat(1<<50, 1), "Ei": big.NewRat(1<<60, 1),
	}
)

// read returns the amount at s, or nil if the field is absent. An empty field is a mistake,
// not the absence of a limit.
func (u unit) read(s yamlfile.Section) *int64 {
	if s.Node == nil {
		return nil
	}
	amount, ok := u.parse(s.Node.Value)
	if !ok {
		s.Fail(yamlfile.Expected(u.example, s.Node))
		return nil
	}
	return &amount
}

func (u unit) parse(text string) (int64, bool) {
	parts := quantity.FindStringSubmatch(text)
	if parts == nil || suffixes[parts[2]] == nil {
		return 0, false
	}
	exact, ok := new(big.Rat).SetString(parts[1])
	if !ok {
		return 0, false
	}
	exact.Mul(exact, suffixes[parts[2]]).Mul(exact, big.NewRat(u.scale, 1))
	whole := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !exact.IsInt() {
		whole.Add(whole, big.NewInt(1)) // Kubernetes rounds up
	}
	valid := whole.IsInt64() && (exact.IsInt() || u != count) && (whole.Sign() == 0 || whole.Int64() >= u.least)
	return whole.Int64(), valid
}
