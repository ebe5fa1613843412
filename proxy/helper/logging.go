package helper

import (
	"context"
	"net/http"
	"net/url"

	"github.com/docker/docker/api/types/container"
)

// logging is the container behind [Runner.DefaultLogging]. It never starts.
var logging = &Job{Name: "logging", Needs: func(string) Needs { return Needs{} }}

// DefaultLogging returns the log driver and options of a container that chooses none. The daemon
// tells its options in no other way than by putting them in a new container.
func (r *Runner) DefaultLogging(ctx context.Context) (container.LogConfig, error) {
	image, err := r.image(ctx)
	if err != nil {
		return container.LogConfig{}, err
	}
	name := logging.containerName()
	entry, err := r.starting.Begin(name)
	if err != nil {
		return container.LogConfig{}, err
	}
	request := logging.createRequest(image, "")
	request.HostConfig.LogConfig = container.LogConfig{}
	var made struct {
		HostConfig struct{ LogConfig container.LogConfig }
	}
	err = r.daemon.Call(ctx, http.MethodPost, "/containers/create", url.Values{"name": {name}}, request, nil)
	if err == nil {
		err = r.daemon.Get(ctx, "/containers/"+name+"/json", nil, &made)
	}
	if r.remove(ctx, name) != nil {
		entry.Abandon()
	} else {
		entry.Done()
	}
	return made.HostConfig.LogConfig, err
}
