package rabbit

import (
	"fmt"
	"strings"

	"github.com/warren/warren/internal/field"
)

// Term writes a value as RabbitMQ's reply texts do, which is as an Erlang term.
func Term(v field.Value) string {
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
			items = append(items, fmt.Sprintf("{%s,%s}", item.Type(), Term(item)))
		}
	case "table":
		table, _ := v.Table()
		for name, item := range table.All() {
			items = append(items, fmt.Sprintf("{<<%q>>,%s,%s}", name, item.Type(), Term(item)))
		}
	default:
		return fmt.Sprint(v.Decode())
	}
	return "[" + strings.Join(items, ",") + "]"
}

// bareTerm is Term, except that a string stands without its quotes.
func bareTerm(v field.Value) string {
	if v.Type() == "longstr" || v.Type() == "binary" {
		return fmt.Sprintf("%s", v.Decode())
	}
	return Term(v)
}
