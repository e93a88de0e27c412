package warren

import (
	"fmt"
	"strings"

	"github.com/warren/warren/internal/field"
)

// term writes a value as RabbitMQ's reply texts do, which is as an Erlang term.
func term(v field.Value) string {
	var items []string
	switch v.Type() {
	case "void":
		return "undefined"
	case "longstr", "binary":
		return strings.Replace(fmt.Sprintf("<<%q>>", v.Decode()), `<<"">>`, "<<>>", 1)
	case "float", "double":
		text := fmt.Sprint(v.Decode())
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return text
	case "array":
		for item := range v.Items() {
			items = append(items, fmt.Sprintf("{%s,%s}", item.Type(), term(item)))
		}
	case "table":
		table, _ := v.Table()
		for name, item := range table.All() {
			items = append(items, fmt.Sprintf("{<<%q>>,%s,%s}", name, item.Type(), term(item)))
		}
	default:
		return fmt.Sprint(v.Decode())
	}
	return "[" + strings.Join(items, ",") + "]"
}

// bareTerm is term, except that a string stands without its quotes.
func bareTerm(v field.Value) string {
	if v.Type() == "longstr" || v.Type() == "binary" {
		return fmt.Sprintf("%s", v.Decode())
	}
	return term(v)
}
