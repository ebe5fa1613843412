package authz_test

import (
	"strings"
	"testing"

	"dockgate/authz"
)

// question reads "VERB RESOURCE [NAME]".
func question(text string) authz.Attributes {
	words := append(strings.Fields(text), "")
	a := authz.Attributes{User: authz.User{Name: "ci"}, Verb: words[0], Name: words[2]}
	a.Resource, a.Subresource, _ = strings.Cut(words[1], "/")
	return a
}

func TestWhichGrantsAreRoot(t *testing.T) {
	for want, grants := range map[bool][]string{
		true: {
			"use privileges privileged", "use privileges", "use capabilities ALL", "use capabilities SYS_MODULE", "use hostpaths",
			"use hostpaths /etc/cron.d", "use hostpaths /home", "use hostpaths/readonly /", "use hostpaths/readonly /var/run",
			"use hostpaths/readonly /var/run/containerd/containerd.sock", "use hostpaths/readonly /srv/docker.sock",
			"use hostpaths/readonly /var/lib/dockgate/pki", "create containers/exec web", "create images/tag", "get swarm",
			"use privileges host-userns", "use privileges shell-and-containers", "use sockets", "* *", "use *", "* containers", "create */exec",
			"get *", "* hostpaths /etc", "use hostvolumes",
		},
		false: {
			"use privileges low-ports", "use capabilities NET_ADMIN", "use hostpaths /srv/alice", "use hostpaths /etcetera",
			"use hostpaths/readonly /etc/localtime", "use hostpaths/readonly /var/log", "use registries", "list containers",
			"update containers/restart web", "list *", "* networks", "get */logs", "* hostpaths /srv", "use sockets bob", "use hostvolumes datasets",
		},
	} {
		for _, grant := range grants {
			if question(grant).Root() != want {
				t.Errorf("%s: root is not %t", grant, want)
			}
		}
	}
	inNamespace := question("create containers")
	inNamespace.Namespace = "ci"
	if inNamespace.Root() {
		t.Error("a right in a namespace is root")
	}
}

func TestAGeneratedNameIsLeftOutOfTheAdvice(t *testing.T) {
	for name, kept := range map[string]bool{
		"web": true, "my_app": true, "shop-web-1": true, "focused_turing": false, "3f9c2b7a10de_shop-web-1": false,
		"testcontainers-ryuk-0b0e5a52-6c3f-4c56-9d0e-7d1f0c2a9b34": false,
	} {
		advice := authz.Answer{Attributes: question("get containers/logs " + name)}.Advice()
		if strings.Contains(advice.Command, name) != kept || (len(advice.Notes) == 0) != kept {
			t.Errorf("%s: %v", name, advice)
		}
	}
}
