package connect

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"dockgate/engine"
	"dockgate/proxy/portforward/wire"
)

const (
	listedPorts    = "[].Ports"
	inspectedPorts = "NetworkSettings.Ports"
)

// portFields covers a list and an inspect. The daemon puts a container's ID before its ports.
var portFields = engine.NewReplySchema(
	engine.ReplyField{Path: "[].Id"}, engine.ReplyField{Path: listedPorts},
	engine.ReplyField{Path: "Id"}, engine.ReplyField{Path: inspectedPorts},
)

// showPorts puts the local address in place of the server's, for each port that is forwarded.
func (p *proxy) showPorts(c call) (*http.Response, error) {
	reply, err := p.link.RoundTrip(c.Request)
	published := false
	p.containers.each(func(r *record) { published = published || len(r.Ports) > 0 })
	if !published || err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	body, err := readAll(reply.Body)
	if err != nil {
		return nil, err
	}
	address := p.containers.forwarder.addresses[0].String()
	var local map[wire.Port][]uint16
	body, err = portFields.Edit(make([]byte, 0, len(body)), body, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		switch {
		case field.Path != listedPorts && field.Path != inspectedPorts:
			var id string
			err := json.Unmarshal(value, &id)
			local = p.containers.localPorts(id)
			return value, err
		case len(local) == 0:
			return value, nil
		case field.Path == listedPorts:
			return localList(value, address, local)
		}
		return localMap(value, address, local)
	})
	if err != nil {
		return nil, err
	}
	setBody(reply, body)
	return reply, nil
}

func localList(stored []byte, address string, local map[wire.Port][]uint16) ([]byte, error) {
	var rows []container.Port
	if err := json.Unmarshal(stored, &rows); err != nil {
		return nil, err
	}
	shown := []container.Port{}
	for _, row := range rows {
		numbers := local[wire.Port{Number: row.PrivatePort, Protocol: row.Type}]
		if numbers == nil || row.PublicPort == 0 {
			shown = append(shown, row)
			continue
		}
		for _, number := range numbers {
			row.IP = address
			row.PublicPort = number
			if !slices.Contains(shown, row) { // the server may have one for each family
				shown = append(shown, row)
			}
		}
	}
	return json.Marshal(shown)
}

func localMap(stored []byte, address string, local map[wire.Port][]uint16) ([]byte, error) {
	var ports nat.PortMap
	if err := json.Unmarshal(stored, &ports); err != nil {
		return nil, err
	}
	for target, numbers := range local {
		name := nat.Port(target.String())
		if len(ports[name]) == 0 {
			continue
		}
		ports[name] = nil
		for _, number := range numbers {
			ports[name] = append(ports[name], nat.PortBinding{HostIP: address, HostPort: strconv.Itoa(int(number))})
		}
	}
	return json.Marshal(ports)
}
