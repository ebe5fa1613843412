package sent

import (
	"encoding/json"
	"strings"
	"testing"

	"dockgate/engine"
)

func TestTheShortcutRestoresAllOrNothing(t *testing.T) {
	const (
		usual  = `"hostConfig":{"CgroupParent":"","ContainerIDFile":"/cid","LogConfig":{"Type":"json-file"},"PortBindings":{}}`
		inTeam = marker + `{"namespace":"team",`
		asSent = `{"Name":"/web","HostConfig":{"Binds":null,"ContainerIDFile":FILE,"LogConfig":1,"NetworkMode":"back","PortBindings":2,` +
			`"CgroupParent":"/team"},"Config":{"Env":["A=1"],"Image":"app"}}`
	)
	for _, c := range []struct {
		name, file, description string
		taken                   bool
	}{
		{"no record", "/cid", asSent, true},
		{"another scope's", marker + `{` + usual + `}`, asSent, true},
		{"the usual one", inTeam + usual + `}`, asSent, true},
		{"an image", inTeam + usual + `,"image":"1234"}`, asSent, false},
		{"links", inTeam + usual + `,"links":["db:db"]}`, asSent, false},
		{"a variable", inTeam + usual + `,"addedEnv":["A"]}`, asSent, false},
		{"mounts", inTeam + usual + `,"mounts":{}}`, asSent, false},
		{"a member with a name", inTeam + `"hostConfig":{"NetworkMode":"1234"}}`, asSent, false},
		{"another order", inTeam + usual + `}`, `{"HostConfig":{"CgroupParent":"/team","ContainerIDFile":FILE}}`, false},
	} {
		file, _ := json.Marshal(c.file) // a string always encodes
		stored := []byte(strings.Replace(c.description, "FILE", string(file), 1))
		want := stored
		record, err := Find(stored, Viewer{Namespace: "team"})
		if record != nil && c.taken {
			want, err = record.Restore(nil, stored)
		}
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		shortcut := Shortcut{Namespace: "team"}
		got, err := engine.NewReplySchema(ShortcutFields()...).Edit(nil, stored, func(field *engine.ReplyField, value []byte) ([]byte, error) {
			return shortcut.Visit(field, value), nil
		})
		if err != nil || shortcut.Taken() != c.taken || string(got) != string(want) {
			t.Errorf("%s: taken is %t, with %s, %v; want %s", c.name, shortcut.Taken(), got, err, want)
		}
	}
}
