package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const largestPage = 500

type page struct {
	FilteredCount int `json:"filtered_count"`
	ItemCount     int `json:"item_count"`
	Items         any `json:"items"`
	Page          int `json:"page"`
	PageCount     int `json:"page_count"`
	PageSize      int `json:"page_size"`
	TotalCount    int `json:"total_count"`
}

// list answers with all the items or, if the query has a "page", with that page
// of those whose names match.
func list[T any](c *call, items []T, name func(*T) string) (any, error) {
	query := c.r.URL.Query()
	if field := query.Get("sort"); field != "" {
		items = sorted(items, field, name)
	}
	if c.flag("sort_reverse") {
		slices.Reverse(items)
	}
	items = orEmpty(items)
	if !query.Has("page") {
		return items, nil
	}
	p := page{TotalCount: len(items)}
	var numberErr, sizeErr error
	p.Page, numberErr = strconv.Atoi(query.Get("page"))
	p.PageSize, sizeErr = strconv.Atoi(cmp.Or(query.Get("page_size"), "100"))
	if errors.Join(numberErr, sizeErr) != nil || p.Page < 1 || p.PageSize < 1 || p.PageSize > largestPage {
		return nil, &problem{http.StatusBadRequest, "invalid_pagination_parameters",
			fmt.Sprintf("page must be 1 or more, and page_size from 1 to %d", largestPage)}
	}
	wanted := strings.ToLower(query.Get("name"))
	matches := func(name string) bool { return strings.Contains(strings.ToLower(name), wanted) }
	if c.flag("use_regex") {
		expression, err := regexp.Compile("(?i)" + query.Get("name"))
		if err != nil {
			return nil, err
		}
		matches = expression.MatchString
	}
	kept := items[:0]
	for i := range items {
		if matches(name(&items[i])) {
			kept = append(kept, items[i])
		}
	}
	p.FilteredCount, p.PageCount = len(kept), (len(kept)+p.PageSize-1)/p.PageSize
	if p.Page > max(p.PageCount, 1) {
		return nil, &problem{http.StatusBadRequest, "page_out_of_range", fmt.Sprintf("there is no page %d of %d", p.Page, p.PageCount)}
	}
	kept = kept[(p.Page-1)*p.PageSize : min(p.Page*p.PageSize, len(kept))]
	p.Items, p.ItemCount = kept, len(kept)
	return p, nil
}

// orEmpty keeps a list from being written as null.
func orEmpty[S ~[]T, T any](items S) S {
	if items == nil {
		return S{}
	}
	return items
}
