//! Line plots in SVG. They contain no user-supplied text, so a page can include them unescaped.
//! Legends go in the page's tables.

use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;

/// The Okabe-Ito palette, which most colour-blind readers can distinguish.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0x1D, 0x24, 0x30),
    RGBColor(0x00, 0x72, 0xB2),
    RGBColor(0xE6, 0x9F, 0x00),
    RGBColor(0x00, 0x9E, 0x73),
    RGBColor(0xD5, 0x5E, 0x00),
    RGBColor(0xCC, 0x79, 0xA7),
    RGBColor(0x56, 0xB4, 0xE9),
    RGBColor(0xB8, 0xA8, 0x1C),
];

/// Returns the colour of line `index`, in CSS notation.
pub fn get_css_colour(index: usize) -> String {
    let RGBColor(r, g, b) = COLOURS[index % COLOURS.len()];
    format!("#{r:02x}{g:02x}{b:02x}")
}

/// A plot whose axes fit its lines. The y axis starts at zero.
#[derive(Default)]
pub struct Plot {
    pub x_label: &'static str,
    pub y_label: &'static str,
    pub lines: Vec<Vec<(f64, f64)>>,
    pub markers: Vec<(f64, f64)>,
    /// Ranges of the x axis.
    pub shaded_ranges: Vec<Range<f64>>,
}

impl Plot {
    pub fn render_svg(&self) -> Result<String> {
        let iter_points = || self.lines.iter().flatten();
        let x_min = iter_points().map(|point| point.0).reduce(f64::min).unwrap_or(0.0);
        let x_max = iter_points().map(|point| point.0).fold(x_min + 1.0, f64::max);
        let y_max = 1.04 * iter_points().map(|point| point.1).fold(1.0, f64::max);

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (460, 300)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(38)
            .y_label_area_size(52)
            .build_cartesian_2d(x_min..x_max, 0.0..y_max)?;
        let format_tick = |value: &f64| ((value * 100.0).round() / 100.0).to_string();
        chart
            .configure_mesh()
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .x_labels(8)
            .y_labels(6)
            .x_label_formatter(&format_tick)
            .y_label_formatter(&format_tick)
            .label_style(("sans-serif", 15))
            .max_light_lines(0)
            .bold_line_style(RGBColor(0xE1, 0xE5, 0xEB))
            .draw()?;

        let fill_style = COLOURS[1].mix(0.15).filled();
        chart.draw_series(
            self.shaded_ranges
                .iter()
                .map(|range| Rectangle::new([(range.start, 0.0), (range.end, y_max)], fill_style)),
        )?;
        // Lines are drawn in reverse order, so that the first, primary line is on top.
        for (index, line) in self.lines.iter().enumerate().rev() {
            chart.draw_series(LineSeries::new(
                line.iter().copied(),
                COLOURS[index % COLOURS.len()].stroke_width(2),
            ))?;
        }
        chart.draw_series(self.markers.iter().map(|&point| Circle::new(point, 4, COLOURS[4].filled())))?;
        area.present()?;
        drop((chart, area));
        Ok(svg)
    }
}
