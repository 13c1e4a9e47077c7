//! Charts of lines and bars, drawn as SVG.

use agentbus_files::truncate;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::axis::{label, span};
use super::estimate::Estimate;
use super::figure::{colour, figure};
use crate::error::{Error, Result};

/// Values beyond this count as missing, as the span of an axis must be finite.
const LARGEST: f64 = 1e100;
const MAX_CATEGORIES: usize = 100;
/// About as many characters as fit along the horizontal axis.
const AXIS_CHARS: usize = 60;

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), agentbus::BoxError>;

/// A chart of lines or of bars for a [`Report`](crate::Report). A value that is missing or not finite
/// leaves a gap in its line, and has no bar.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Chart {
    title: String,
    x_label: String,
    series: Vec<Series>,
    /// The bars of each stand at its place in this list.
    categories: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Series {
    name: String,
    is_bars: bool,
    points: Vec<Option<(f64, Estimate)>>,
}

impl Chart {
    /// An empty chart. The title says what is on the vertical axis.
    pub fn new(title: impl Into<String>, x_label: impl Into<String>) -> Self {
        let (title, x_label) = (title.into(), x_label.into());
        Self { title, x_label, series: Vec::new(), categories: Vec::new() }
    }

    /// Adds a line through these points.
    pub fn line(
        self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        self.line_with_intervals(name, points)
    }

    /// Adds a line with a band around it, where its values have intervals.
    pub fn line_with_intervals(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (f64, impl Into<Estimate>)>,
    ) -> Self {
        let points = points.into_iter().map(|(x, y)| drawable(x, y.into())).collect();
        self.series.push(Series { name: name.into(), is_bars: false, points });
        self
    }

    /// Adds a bar for each category, with a whisker for its interval. Those of several calls stand
    /// side by side. A chart with more than 100 categories cannot be drawn.
    pub fn bars(
        mut self,
        name: impl Into<String>,
        bars: impl IntoIterator<Item = (impl ToString, impl Into<Estimate>)>,
    ) -> Self {
        let mut points = Vec::new();
        for (category, value) in bars {
            let category = category.to_string();
            let known = self.categories.iter().position(|other| *other == category);
            let at = known.unwrap_or(self.categories.len());
            self.categories.extend((known.is_none() && at <= MAX_CATEGORIES).then_some(category));
            points.push(drawable(at as f64, value.into()));
        }
        self.series.push(Series { name: name.into(), is_bars: true, points });
        self
    }

    pub(super) fn to_html(&self) -> Result<String> {
        if self.categories.len() > MAX_CATEGORIES {
            let text = format!("a chart may have {MAX_CATEGORIES} categories of bars");
            return Err(Error::limit(text).at(&self.title));
        }
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|cause| Error::other(cause).at("cannot draw a chart"))?;
        let names = self.series.iter().map(|it| &*it.name).filter(|_| self.series.len() > 1);
        Ok(figure("chart", &self.title, &svg, names))
    }

    fn draw(&self, svg: &mut String) -> Drawn {
        let points = || self.series.iter().flat_map(|series| series.points.iter().flatten());
        let (count, has_bars) = (self.categories.len(), !self.categories.is_empty());
        let slots = [-0.5, count as f64 - 0.5].into_iter().filter(|_| has_bars);
        let xs = span(points().map(|point| point.0).chain(slots), 0.0);
        let ends = |(_, it): &(f64, Estimate)| {
            let (low, high) = it.interval.unwrap_or((it.value, it.value));
            [it.value, low, high]
        };
        let values = points().flat_map(ends).chain(has_bars.then_some(0.0));
        let mut ys = span(values.clone(), 0.06);
        if has_bars && values.into_iter().all(|value| value >= 0.0) {
            ys.start = 0.0;
        }
        let (x_span, y_span) = (xs.end - xs.start, ys.end - ys.start);
        let whole_xs = points().all(|point| point.0.fract() == 0.0);
        // Of many categories, only every few can be named.
        let every = count.div_ceil(AXIS_CHARS / 4).max(1);
        let x_text = |&x: &f64| match self.categories.get(x.round() as usize) {
            _ if (whole_xs || has_bars) && (x - x.round()).abs() > 1e-6 => String::new(),
            Some(_) if !(x.round() as usize).is_multiple_of(every) => String::new(),
            Some(category) => truncate(category, AXIS_CHARS * every / count, "…"),
            None => label(x, x_span),
        };

        let area = SVGBackend::with_string(svg, (520, 290)).into_drawing_area();
        let mut plot = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(18)
            .x_label_area_size(42)
            .y_label_area_size(62)
            .build_cartesian_2d(xs, ys)?;
        let mut mesh = plot.configure_mesh();
        if has_bars {
            mesh.disable_x_mesh();
        }
        mesh.x_desc(&self.x_label)
            .x_labels(if has_bars { count + 1 } else { 8 })
            .y_labels(7)
            .x_label_formatter(&x_text)
            .y_label_formatter(&|&y| label(y, y_span))
            .label_style(("sans-serif", 16))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .axis_style(BLACK.mix(0.5))
            .draw()?;
        let width = 0.8 / self.series.iter().filter(|series| series.is_bars).count().max(1) as f64;
        let mut left = -0.4;
        for (at, series) in self.series.iter().enumerate() {
            if series.is_bars {
                series.draw_bars(&mut plot, colour(at), left, width)?;
                left += width;
            } else {
                series.draw_line(&mut plot, colour(at))?;
            }
        }
        Ok(area.present()?)
    }
}

impl Series {
    fn draw_line(&self, plot: &mut Plot<'_, '_>, colour: RGBColor) -> Drawn {
        let interval =
            |point: &Option<(f64, Estimate)>| point.and_then(|(x, y)| Some((x, y.interval?)));
        for run in self.points.split(|point| interval(point).is_none()) {
            match &run.iter().filter_map(interval).collect::<Vec<_>>()[..] {
                [] => {}
                &[(x, ends)] => whisker(plot, x, ends, colour)?,
                band => {
                    let lows = band.iter().map(|&(x, (low, _))| (x, low));
                    let outline = lows.chain(band.iter().rev().map(|&(x, (_, high))| (x, high)));
                    plot.draw_series([Polygon::new(Vec::from_iter(outline), colour.mix(0.18))])?;
                }
            }
        }
        for run in self.points.split(Option::is_none).filter(|run| !run.is_empty()) {
            let points = run.iter().flatten().map(|(x, y)| (*x, y.value));
            let line = LineSeries::new(points, colour.filled().stroke_width(2));
            plot.draw_series(line.point_size(if run.len() == 1 { 4 } else { 0 }))?;
        }
        Ok(())
    }

    fn draw_bars(&self, plot: &mut Plot<'_, '_>, colour: RGBColor, left: f64, width: f64) -> Drawn {
        for &(x, Estimate { value, interval }) in self.points.iter().flatten() {
            let corners = [(x + left, 0.0), (x + left + width, value)];
            // The outline shows a zero, where a missing value has nothing.
            plot.draw_series(
                [colour.filled(), colour.into()].map(|it| Rectangle::new(corners, it)),
            )?;
            interval.map_or(Ok(()), |ends| whisker(plot, x + left + width / 2.0, ends, BLACK))?;
        }
        Ok(())
    }
}

fn whisker(plot: &mut Plot<'_, '_>, x: f64, (low, high): (f64, f64), colour: RGBColor) -> Drawn {
    let cap = |y| EmptyElement::at((x, y)) + PathElement::new([(-3, 0), (3, 0)], colour);
    plot.draw_series([PathElement::new([(x, low), (x, high)], colour)])?;
    Ok(plot.draw_series([low, high].map(cap)).map(drop)?)
}

fn drawable(x: f64, y: Estimate) -> Option<(f64, Estimate)> {
    let fits = |number: f64| number.abs() <= LARGEST;
    let interval = y.interval.filter(|&(low, high)| fits(low) && fits(high));
    (fits(x) && fits(y.value)).then_some((x, Estimate { interval, ..y }))
}
