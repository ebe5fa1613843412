package engine

import (
	"encoding/json"
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/swarm"
)

// nullElements lists a body for each list or map of pointers below t, with a null in it.
func nullElements(t reflect.Type) (bodies []string) {
	wrap := func(format string, inner []string) {
		for _, text := range inner {
			bodies = append(bodies, fmt.Sprintf(format, text))
		}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return nullElements(t.Elem())
	case reflect.Slice, reflect.Map:
		inner := nullElements(t.Elem())
		if t.Elem().Kind() == reflect.Pointer {
			inner = append(inner, "null")
		}
		wrap(map[reflect.Kind]string{reflect.Slice: `[{},%s]`, reflect.Map: `{"a":%s}`}[t.Kind()], inner)
	case reflect.Struct:
		for key, field := range fieldsOf(t) { // in both spellings
			wrap(`{"`+key+`":%s}`, nullElements(field.Type))
		}
	}
	return bodies
}

func TestNoNullIsForwardedWhereTheDaemonFollowsAPointer(t *testing.T) {
	refused := 0
	for _, route := range Routes {
		if route.Body == nil || route.Method != "POST" {
			continue
		}
		for _, body := range append(nullElements(route.Body), "null") {
			r, err := post(strings.NewReplacer("{*}", "a", "{}", "a").Replace(route.Path), jsonType, body, false)
			if err != nil {
				if failure := AsError(err); failure.Status != 400 || !strings.HasSuffix(failure.Message, "must be an object, not null") {
					t.Errorf("%s %s: %v", route.Endpoint, body, err)
				}
				refused++
			} else if _, forwarded := sent(t, r); strings.Contains(forwarded, "null") && route.Body.Kind() == reflect.Struct {
				t.Errorf("%s %s is forwarded as %s", route.Endpoint, body, forwarded)
			}
		}
	}
	if refused == 0 {
		t.Error("nothing was refused")
	}
}

func TestValuesThatTheDaemonDoesNotSurviveAreRefused(t *testing.T) {
	quoted := func(text string) string {
		data, _ := json.Marshal(text)
		return string(data)
	}
	logging := func(key, value string) [2]string {
		return [2]string{"/containers/create", `{"HostConfig":{"LogConfig":{"Config":{"` + key + `":` + quoted(value) + `}}}}`}
	}
	ulimits := func(text string) [2]string { return [2]string{"/build?ulimits=" + url.QueryEscape(text)} }
	service := func(body string) [2]string { return [2]string{"/services/create", body} }
	env := func(text string) [2]string {
		return service(`{"TaskTemplate":{"ContainerSpec":{"Env":[` + quoted(text) + `]}}}`)
	}
	for call, passes := range map[[2]string]bool{
		ulimits(`null`):                         true,
		ulimits(`[{"Name":"nofile","Hard":9}]`): true,
		ulimits(`[{},null]`):                    false,

		{"/containers/create", `{"HostConfig":{"GroupAdd":["audio","999"]}}`}: true,
		{"/containers/create", `{"HostConfig":{"GroupAdd":[null]}}`}:          false,
		service(`{"TaskTemplate":{"ContainerSpec":{"Groups":[""]}}}`):         false,

		logging("max-file", "100"):        true,
		logging("max-file", "2000000000"): false,

		logging("tag", `range block {{.ImageName}}/{{.Name}}/{{printf "%.12s" .ID}}`):        true,
		logging("tag", `{{with split .ImageName ":"}}{{join . "_"}}{{end}}-{{.ID}}`):         true,
		logging("tag", `{{if .Name}}{{index .ContainerLabels "a" | upper}}{{else}}x{{end}}`): true,
		logging("tag", `{{range 9000000000000}}{{end}}`):                                     false,
		logging("tag", `{{if 0}}{{else}}{{range 9}}{{end}}{{end}}`):                          false,
		logging("tag", `{{define "a"}}{{template "a"}}{{end}}`):                              false,
		logging("tag", `{{(pad "a" 9000000000 1) | len}}`):                                   false,
		logging("tag", `{{printf "%[1]s%[1]s" (printf "%[1]s%[1]s" .ID)}}`):                  false,
		logging("tag", `{{join (split .Name "") .Name}}`):                                    false,
		logging("tag", `{{.Name | join (split .Name "")}}`):                                  false,
		logging("tag", strings.Repeat("{{.ContainerEnv}}", maxTemplateValues+1)):             false,

		env(`A={{.Node.Hostname}}-{{.Task.Slot}}`): true,
		env(`A={{range 9000000000000}}{{end}}`):    false,

		service(`{"Mode":{"Replicated":{"Replicas":1000}}}`):                           true,
		service(`{"Mode":{"Replicated":{"Replicas":1000000000}}}`):                     false,
		service(`{"Mode":{"ReplicatedJob":{"TotalCompletions":1000000000}}}`):          false,
		service(`{"TaskTemplate":{"LogDriver":{"Options":{"max-file":"900000000"}}}}`): false,
	} {
		if _, err := post(call[0], jsonType, call[1], false); (err == nil) != passes {
			t.Errorf("%.200s: got %v", call, err)
		}
	}
}

func TestMetadataIsLimitedOnEveryRoute(t *testing.T) {
	for _, c := range [][2]string{
		{"/containers/create", `{"Labels":{"a":"%s"}}`},
		{"/containers/create", `{"Labels":{"%s":""}}`},
		{"/containers/create", `{"Cmd":["%s"]}`},
		{"/containers/create", `{"ExposedPorts":{"80/%s":{}}}`},
		{"/containers/create", `{"HostConfig":{"Annotations":{"a":"%s"}}}`},
		{"/containers/create", `{"HostConfig":{"Mounts":[{"VolumeOptions":{"Labels":{"a":"%s"}}}]}}`},
		{"/containers/a/exec", `{"Cmd":["%s"]}`},
		{"/commit", `{"Labels":{"a":"%s"}}`},
		{"/volumes/create", `{"DriverOpts":{"a":"%s"}}`},
		{"/networks/create", `{"IPAM":{"Options":{"a":"%s"}}}`},
		{"/networks/a/connect", `{"EndpointConfig":{"Aliases":["%s"]}}`},
		{"/services/a/update", `{"TaskTemplate":{"ContainerSpec":{"Env":["%s"]}}}`},
		{"/secrets/create", `{"Labels":{"a":"%s"}}`},
		{"/configs/create", `{"Labels":{"a":"%s"}}`},
		{"/nodes/a/update", `{"Labels":{"a":"%s"}}`},
		{"/swarm/update", `{"Labels":{"a":"%s"}}`},
		{"/commit?comment=%s"}, {"/commit?changes=%s"}, {"/images/create?message=%s"}, {"/build?labels=%s"},
	} {
		for text, passes := range map[string]bool{
			strings.Repeat("a", MaxMetadata-1024): true,
			strings.Repeat("a", MaxMetadata):      false,
			strings.Repeat("<", MaxMetadata/5):    false, // which events give as six bytes
		} {
			_, err := post(strings.Replace(c[0], "%s", text, 1), jsonType, strings.Replace(c[1], "%s", text, 1), false)
			if (err == nil) != passes || err != nil && !strings.Contains(err.Error(), "limit of 512 KiB") {
				t.Errorf("%s with %d of %.1s: got %v", c, len(text), text, err)
			}
		}
	}
}

func TestMetadataCountsMountsButNotPortsOrData(t *testing.T) {
	members := func(count int, format string) string {
		all := make([]string, count)
		for i := range all {
			all[i] = strings.ReplaceAll(format, "N", strconv.Itoa(10_000+i))
		}
		return "{" + strings.Join(all, ",") + "}"
	}
	for body, passes := range map[string]bool{
		`{"Env":["` + strings.Repeat("a", 2*MaxMetadata) + `"]}`: true,
		`{"Volumes":` + members(500, `"/N":{}`) + `}`:            true,
		`{"Volumes":` + members(5000, `"/N":{}`) + `}`:           false,
		`{"ExposedPorts":` + members(20_000, `"N/udp":{}`) +
			`,"HostConfig":{"PortBindings":` + members(20_000, `"N/udp":[{"HostIp":"","HostPort":"N"}]`) + `}}`: true,
	} {
		if _, err := post("/containers/create", jsonType, body, false); (err == nil) != passes {
			t.Errorf("%.60s of %d bytes: got %v", body, len(body), err)
		}
	}
	if err := CheckMetadata(swarm.ConfigSpec{Data: make([]byte, 1000<<10)}); err != nil {
		t.Error(err)
	}
}
