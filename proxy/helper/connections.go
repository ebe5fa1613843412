package helper

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
)

// Connections is the job behind [Runner.HasConnections]. Its target is a container's ID.
var Connections = &Job{
	Name:  "connections",
	Needs: func(id string) Needs { return Needs{Network: container.NetworkMode("container:" + id)} },
	Run:   Func(func(context.Context, struct{}, *Stream) (bool, error) { return hasConnections() }),
}

// HasConnections reports whether the network namespace of a running container has an established
// TCP connection whose peer is not a loopback address.
func (r *Runner) HasConnections(ctx context.Context, id string) (bool, error) {
	var found bool
	err := r.Call(ctx, Connections, id, struct{}{}, &found)
	return found, err
}

func hasConnections() (bool, error) {
	found, err := fileHasConnections("/proc/net/tcp")
	if found || err != nil {
		return found, err
	}
	found, err = fileHasConnections("/proc/net/tcp6")
	if errors.Is(err, fs.ErrNotExist) { // the kernel has no IPv6
		return false, nil
	}
	return found, err
}

func fileHasConnections(path string) (bool, error) {
	table, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer table.Close()
	return tableHasConnections(table)
}

// tableHasConnections reads the kernel's table of sockets. A row starts with its number, the local
// address, the peer's and the state.
func tableHasConnections(table io.Reader) (bool, error) {
	const established = "01"
	rows := bufio.NewScanner(table)
	for rows.Scan() {
		fields := strings.Fields(rows.Text())
		if len(fields) < 4 || fields[3] != established {
			continue
		}
		peer, err := parseAddress(fields[2])
		if err != nil {
			return false, err
		}
		if !peer.Unmap().IsLoopback() {
			return true, nil
		}
	}
	return false, rows.Err()
}

// parseAddress reads ADDRESS:PORT, where each four bytes of the address are printed as a
// hexadecimal number in the machine's byte order.
func parseAddress(field string) (netip.Addr, error) {
	const wordDigits = 8
	digits, _, _ := strings.Cut(field, ":")
	var raw []byte
	for ; len(digits) >= wordDigits; digits = digits[wordDigits:] {
		word, err := strconv.ParseUint(digits[:wordDigits], 16, 32)
		if err != nil {
			break
		}
		raw = binary.NativeEndian.AppendUint32(raw, uint32(word))
	}
	address, ok := netip.AddrFromSlice(raw)
	if !ok || digits != "" {
		return netip.Addr{}, fmt.Errorf("%q is not an address in the kernel's table of sockets", field)
	}
	return address, nil
}
