package warren

type fanoutRouter struct {
	all bindingSet
}

func (r *fanoutRouter) bind(b *Binding) error {
	r.all.add(b)
	return nil
}

func (r *fanoutRouter) unbind(b *Binding)       { r.all.remove(b) }
func (r *fanoutRouter) route(w *walk, _ string) { w.addAll(&r.all) }
