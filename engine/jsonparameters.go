package engine

import (
	"encoding/json"
	"slices"

	"github.com/docker/docker/api/types/container"
)

// jsonParameters checks the query parameters whose values are JSON in which the daemon follows pointers.
var jsonParameters = map[string]func(value string) error{"ulimits": checkUlimits}

func (r *Request) checkJSONParameters() error {
	for key, values := range r.Query {
		check := jsonParameters[key]
		if check == nil || values[0] == "" {
			continue
		}
		if err := check(values[0]); err != nil {
			return err
		}
	}
	return nil
}

func checkUlimits(value string) error {
	var ulimits []*container.Ulimit
	if err := json.Unmarshal([]byte(value), &ulimits); err != nil {
		return badRequest("error reading ulimit settings: %v", err)
	}
	if i := slices.Index(ulimits, nil); i >= 0 {
		return badRequest("ulimits.%d must be an object, not null", i)
	}
	return nil
}
