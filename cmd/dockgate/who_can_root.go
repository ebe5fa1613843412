//go:build !windows

package main

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/proxy/review"
)

const shellCaveat = "a user with a certificate who also has a shell on the host is root with any container, unless the daemon has " +
	"userns-remap or is rootless, and even then with a host path"

func (q *question) whoCanBeRoot(s *settings, args []string) error {
	if len(args) > 0 {
		return usagef("--root takes no verb or resource")
	}
	snapshot, err := s.loadPolicy(review.Query{})
	if err != nil {
		return err
	}
	members, err := s.groupMembers()
	if err != nil {
		return err
	}
	state, err := filepath.Abs(s.Dir)
	if err != nil {
		return err
	}
	paths := []string{state}
	outside := accountsOf(state, "can change the policy in ", members)
	for _, address := range s.upstreams() {
		if socket, local := strings.CutPrefix(address, "unix://"); local {
			paths = append(paths, socket)
			outside = append(outside, accountsOf(socket, "can open the daemon's own socket, ", members)...)
		}
	}
	invited := map[string]string{}
	for _, invitation := range s.invitations().List() {
		if invitation.HostWide {
			invited[invitation.User] = invitation.Role
		}
		for _, group := range invitation.Groups {
			members[group] = append(members[group], invitation.User+" (invited)")
		}
	}
	answer := review.WhoCanBeRoot(snapshot, review.Host{Members: members, RootPaths: paths, Invited: invited})
	answer.Holders = append(answer.Holders, outside...)
	answer.Incomplete = append(answer.Incomplete, shellCaveat)
	for _, reason := range answer.Incomplete {
		warnf("cannot tell: %s", reason)
	}
	return q.print(answer, func(table *tabwriter.Writer) {
		printRow(table, "USER", "GROUP", "MEMBERS", "REASON", "RIGHTS")
		for _, holder := range answer.Holders {
			printRow(table, holder.User, holder.Group, strings.Join(holder.Members, ","), holder.Reason, spellRights(holder.Rules))
		}
	})
}

// spellRights puts rules in the words of "dockgate grant". A long list is cut, and JSON has it whole.
func spellRights(rules []rbac.Rule) string {
	const longest = 3
	var rights []string
	for _, rule := range rules {
		for a := range rule.Questions() {
			rights = append(rights, strings.TrimSpace(a.Verb+" "+a.FullResource()+" "+a.Name))
		}
	}
	slices.Sort(rights)
	if len(rights) > longest {
		rights = append(rights[:longest], fmt.Sprintf("and %d more", len(rights)-longest))
	}
	return strings.Join(rights, ", ")
}

// accountsOf lists the host's accounts, other than root, whom the mode of a file lets write to it.
// They need no grant.
func accountsOf(path, can string, members map[string][]string) (holders []review.RootHolder) {
	info, err := os.Stat(path)
	if err != nil {
		warnf("cannot tell who %s%s: %v", can, path, err)
		return nil
	}
	add := func(holder review.Holder) {
		holder.Reason = can + path
		holder.Members = members[holder.Group]
		holders = append(holders, review.RootHolder{Holder: holder})
	}
	stat := info.Sys().(*syscall.Stat_t)
	if stat.Uid != 0 {
		name := fmt.Sprint(stat.Uid)
		if owner, err := user.LookupId(name); err == nil {
			name = owner.Username
		}
		add(review.Holder{User: authz.LocalPrefix + name})
	}
	if info.Mode().Perm()&0o020 != 0 {
		name := fmt.Sprint(stat.Gid)
		if group, err := user.LookupGroupId(name); err == nil {
			name = group.Name
		}
		add(review.Holder{Group: authz.LocalPrefix + name})
	}
	if info.Mode().Perm()&0o002 != 0 {
		add(review.Holder{User: authz.LocalPrefix + "*"})
	}
	return holders
}
