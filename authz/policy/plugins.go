package policy

import "dockgate/authz/plugin"

// compilePlugins contacts none of them: a plugin that is down must not stop the policy from loading.
func compilePlugins(l *loader) {
	config := l.configuration()
	var listed []plugin.Config
	if !config.at("plugins").decode(&listed) {
		return
	}
	var err error
	l.snapshot.Plugins, err = plugin.New(l.Plugins, listed, l.Daemon)
	config.fail(err)
}
