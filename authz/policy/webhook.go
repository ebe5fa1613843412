package policy

import (
	"dockgate/authz"
	"dockgate/authz/webhook"
)

func buildWebhook(l *loader, name string, settings section) authz.Authorizer {
	var config webhook.Config
	if !settings.decode(&config) {
		return nil
	}
	config.CAFile, config.CertFile, config.KeyFile = l.resolve(config.CAFile), l.resolve(config.CertFile), l.resolve(config.KeyFile)
	authorizer, err := webhook.New(name, config)
	settings.fail(err)
	return authorizer
}
