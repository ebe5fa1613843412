package asplugin

import (
	"testing"

	"dockgate/engine"
)

func TestEveryBuildRouteIsUnseen(t *testing.T) {
	for _, route := range engine.Routes {
		_, listed := unseen[route.Right]
		if route.Resource == "builds" && route.Verb != "deletecollection" && !listed {
			t.Errorf("%s would pass the plugin unchecked", route.Endpoint)
		}
	}
}
