package cgroup

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	// systemdFolder has systemd's own socket, which needs no D-Bus daemon. The socket itself cannot be
	// mounted, as an upgrade of systemd replaces it.
	systemdFolder  = "/run/systemd"
	systemdTimeout = 30 * time.Second
)

// bus is a connection to systemd. It lasts as long as its context.
type bus struct {
	ctx  context.Context
	conn *dbus.Conn
}

func withSystemd(ctx context.Context, work func(bus) error) error {
	ctx, cancel := context.WithTimeout(ctx, systemdTimeout)
	defer cancel()
	conn, err := dbus.Dial("unix:path="+systemdFolder+"/private", dbus.WithContext(ctx))
	if err == nil {
		err = conn.Auth([]dbus.Auth{dbus.AuthExternal("0")})
	}
	if err == nil {
		err = work(bus{ctx, conn})
	}
	if err != nil {
		return fmt.Errorf("systemd: %w", err)
	}
	return nil
}

func (b bus) call(path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	return b.conn.Object("org.freedesktop.systemd1", path).CallWithContext(b.ctx, method, 0, args...)
}

func (b bus) manage(method string, args ...any) *dbus.Call {
	return b.call("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager."+method, args...)
}

// change starts or stops a unit, and waits until it has the state.
func (b bus) change(method, unit, state string) error {
	var path dbus.ObjectPath
	if err := b.manage("LoadUnit", unit).Store(&path); err != nil {
		return err
	}
	if err := b.manage(method, unit, "replace").Err; err != nil {
		return err
	}
	for {
		var current string
		err := b.call(path, "org.freedesktop.DBus.Properties.Get", "org.freedesktop.systemd1.Unit", "ActiveState").Store(&current)
		if err != nil || current == state {
			return err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

type property struct {
	Name  string
	Value dbus.Variant
}

// startSlice gives a slice its limits. systemd keeps them in /etc/systemd/system.control, so they
// hold from the next boot's first container.
func startSlice(ctx context.Context, slice string, a allowance) error {
	cpuTime := uint64(math.MaxUint64) // in each second, in microseconds
	if a.NanoCPUs != None {
		cpuTime = uint64(a.NanoCPUs / 1e3)
	}
	properties := []property{
		{"MemoryMax", dbus.MakeVariant(uint64(a.Memory))},
		{"MemorySwapMax", dbus.MakeVariant(uint64(a.swap))},
		{"TasksMax", dbus.MakeVariant(uint64(max(a.Pids, 1)))}, // it takes no less
		{"CPUQuotaPerSecUSec", dbus.MakeVariant(cpuTime)},
		{"CPUWeight", dbus.MakeVariant(uint64(100))}, // the default, but only one that is set turns the controller on
	}
	return withSystemd(ctx, func(b bus) error {
		const untilReboot = false
		if err := b.manage("SetUnitProperties", slice, untilReboot, properties).Err; err != nil {
			return err
		}
		return b.change("StartUnit", slice, "active")
	})
}

func removeSlice(ctx context.Context, slice string) error {
	return withSystemd(ctx, func(b bus) error {
		if err := b.change("StopUnit", slice, "inactive"); err != nil {
			return err
		}
		return b.manage("RevertUnitFiles", []string{slice}).Err
	})
}
