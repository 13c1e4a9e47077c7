//! Maps of lines and points, drawn as SVG.

use plotters::prelude::*;

use super::axis::{label, span};
use super::figure::{colour, figure};
use crate::error::{Error, Result};
use crate::space::Position;

const SIZE: (u32, u32) = (520, 480);
const MAX_SHAPES: usize = 100_000;
const WIDEST_LINE: f64 = 9.0;

/// A map for a [`Report`](crate::Report), with the same scale on both axes. One with more than
/// 100,000 lines and points cannot be drawn.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Map {
    title: String,
    layers: Vec<(String, Vec<Shape>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Point(Position),
    Line(Position, Position, f64),
}

impl Map {
    /// An empty map.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), layers: Vec::new() }
    }

    /// Adds lines in one colour, each with a weight. The heaviest on the map is drawn widest.
    pub fn lines(
        mut self,
        name: impl Into<String>,
        lines: impl IntoIterator<Item = (Position, Position, f64)>,
    ) -> Self {
        let lines = lines.into_iter().map(|(from, to, weight)| Shape::Line(from, to, weight));
        self.layers.push((name.into(), lines.collect()));
        self
    }

    /// Adds points in one colour, over what is there already.
    pub fn points(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = Position>,
    ) -> Self {
        self.layers.push((name.into(), points.into_iter().map(Shape::Point).collect()));
        self
    }

    pub(super) fn to_html(&self) -> Result<String> {
        if self.shapes().count() > MAX_SHAPES {
            return Err(Error::limit("a map may have 100,000 lines and points").at(&self.title));
        }
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|cause| Error::other(cause).at("cannot draw a map"))?;
        Ok(figure("map", &self.title, &svg, self.layers.iter().map(|(name, _)| &**name)))
    }

    fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.layers.iter().flat_map(|(_, shapes)| shapes)
    }

    fn draw(&self, svg: &mut String) -> Result<(), agentbus::BoxError> {
        let ends = self.shapes().flat_map(|shape| match *shape {
            Shape::Point(at) => [at, at],
            Shape::Line(from, to, _) => [from, to],
        });
        let (xs, ys) =
            (span(ends.clone().map(Position::x), 0.04), span(ends.map(Position::y), 0.04));
        let (width, height) = (f64::from(SIZE.0), f64::from(SIZE.1) - 24.0);
        let scale = (width / (xs.end - xs.start)).min(height / (ys.end - ys.start));
        let pixel = |at: Position| {
            let x = width / 2.0 + (at.x() - xs.start.midpoint(xs.end)) * scale;
            let y = height / 2.0 - (at.y() - ys.start.midpoint(ys.end)) * scale;
            (x.round() as i32, y.round() as i32)
        };
        let weights = self.shapes().filter_map(|shape| match *shape {
            Shape::Line(.., weight) if weight.is_finite() => Some(weight),
            _ => None,
        });
        let heaviest = weights.fold(f64::MIN_POSITIVE, f64::max);

        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        for (at, (_, shapes)) in self.layers.iter().enumerate() {
            for &shape in shapes {
                match shape {
                    Shape::Point(point) => {
                        area.draw(&Circle::new(pixel(point), 5, WHITE.filled()))?;
                        area.draw(&Circle::new(pixel(point), 4, colour(at).filled()))?;
                    }
                    Shape::Line(from, to, weight) => {
                        let stroke =
                            (weight / heaviest * WIDEST_LINE).round().clamp(1.0, WIDEST_LINE);
                        let style = colour(at).stroke_width((stroke as u32).max(1));
                        area.draw(&PathElement::new([pixel(from), pixel(to)], style))?;
                    }
                }
            }
        }
        let metres = 10_f64.powf((width / 3.0 / scale).log10().floor());
        let (y, end) = (SIZE.1 as i32 - 12, 20 + (metres * scale).round() as i32);
        area.draw(&PathElement::new([(20, y), (end, y)], BLACK.stroke_width(2)))?;
        let text = if metres < 1000.0 {
            label(metres, metres) + " m"
        } else {
            format!("{} km", metres / 1000.0)
        };
        area.draw(&Text::new(text, (end + 6, y - 6), ("sans-serif", 16)))?;
        Ok(area.present()?)
    }
}
