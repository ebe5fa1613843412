package events

import (
	"slices"

	"github.com/distribution/reference"
	docker "github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
)

// byActor are the filters that match the start of the actor's ID or name, on events of every type.
var byActor = []string{"daemon", "container", "plugin", "volume", "network", "node", "service", "secret", "config"}

// withDetail are the actions that have more text after a colon. Asking for one makes every
// "event" value a prefix.
var withDetail = []string{"health_status", "exec_create", "exec_start"}

// passes applies the filters of GET /events as the daemon does.
func passes(args filters.Args, event *docker.Message) bool {
	if args.Len() == 0 {
		return true
	}
	actor := event.Actor
	matchAction := args.ExactMatch
	if slices.ContainsFunc(args.Get("event"), func(action string) bool { return slices.Contains(withDetail, action) }) {
		matchAction = args.FuzzyMatch
	}
	missesActor := func(key string) bool {
		return !args.FuzzyMatch(key, actor.ID) && !args.FuzzyMatch(key, actor.Attributes["name"])
	}
	image := actor.Attributes["image"]
	if event.Type == docker.ImageEventType {
		image = actor.Attributes["name"]
	}
	isImage := func(name string) bool {
		if args.ExactMatch("image", name) {
			return true
		}
		named, err := reference.ParseNormalizedNamed(name)
		return err == nil && args.ExactMatch("image", reference.FamiliarName(named))
	}
	return args.ExactMatch("type", string(event.Type)) && args.ExactMatch("scope", event.Scope) &&
		matchAction("event", string(event.Action)) && args.MatchKVList("label", actor.Attributes) &&
		!slices.ContainsFunc(byActor, missesActor) && (isImage(actor.ID) || isImage(image))
}
