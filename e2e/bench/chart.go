package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart is a grid of panels, two across. Sizes are in pixels.
const (
	panelWidth  = 470
	labelWidth  = 185
	barsWidth   = 215
	rowHeight   = 20
	titleHeight = 52
	margin      = 16
)

// panel is one column of a table, as bars on a linear scale from zero.
type panel struct {
	title string
	bars  []figure
}

func (r *result) panels() []panel {
	var panels []panel
	for _, c := range r.Settings.selected() {
		if !c.contest {
			continue
		}
		rows, columns := r.axes(c)
		for _, column := range columns {
			p := panel{title: c.title}
			for _, row := range rows {
				if f, ok := r.figure(cell{c.name, row, column}); ok {
					p.bars = append(p.bars, f)
				}
			}
			panels = append(panels, p)
		}
	}
	return panels
}

func (r *result) chart() string {
	var body strings.Builder
	top, bottom := margin, margin
	for i, p := range r.panels() {
		if i%2 == 0 {
			top = bottom
		}
		fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+i%2*panelWidth, top, p.svg())
		bottom = max(bottom, top+titleHeight+len(p.bars)*rowHeight+margin)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Foggara beside its rivals</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, 2*(panelWidth+margin), bottom, body.String())
}

func (p panel) svg() string {
	var b strings.Builder
	column, better := p.bars[0].Column, "shorter"
	if isRate(column) {
		better = "longer"
	}
	fmt.Fprintf(&b, "<text y=\"18\" font-size=\"15\" font-weight=\"bold\">%s</text>\n", html.EscapeString(p.title))
	fmt.Fprintf(&b, "<text y=\"36\" fill=\"#59636e\">%s (%s is better; the line spans the samples)</text>\n", html.EscapeString(column), better)
	largest := 1e-9
	for _, f := range p.bars {
		largest = max(largest, f.Max)
	}
	x := func(v float64) float64 { return labelWidth + v/largest*barsWidth }
	for i, f := range p.bars {
		y, colour := titleHeight+i*rowHeight, "#afb8c1"
		if isFoggara(f.Row) {
			colour = "#0b7fab"
		}
		fmt.Fprintf(&b, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>", labelWidth-8, y+11, html.EscapeString(f.Row))
		fmt.Fprintf(&b, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"14\" fill=\"%s\"/>", labelWidth, y, max(x(f.Median)-labelWidth, 1), colour)
		fmt.Fprintf(&b, "<path d=\"M%.1f %dH%.1f\" stroke=\"#1f2328\"/>", x(f.Min), y+7, x(f.Max))
		fmt.Fprintf(&b, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", x(f.Max)+6, y+11, number(f.Median))
	}
	return b.String()
}
