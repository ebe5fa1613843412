package proxy

// rewrite turns the request that was judged into the one that the daemon gets.
func (g *Gateway) rewrite(x *exchange) error {
	if err := g.enterBuild(x); err != nil || x.postsToBuildKit() {
		return err
	}
	x.Bind()
	if x.scope != nil {
		if err := x.scope.Rewrite(x.ctx); err != nil {
			return err
		}
	}
	if err := x.sockets.Rewrite(x.ctx); err != nil {
		return err
	}
	x.grant.Apply(x.Request) // last: the volumes that it adds belong to no namespace
	return nil
}
