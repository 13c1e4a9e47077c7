//! What charts and maps share.

use html_escape::encode_text;
use plotters::style::RGBColor;

/// The Okabe–Ito colours, which people with colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// That of a chart's or a map's series at this place.
pub(super) fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

/// A drawing with its caption, and a key to the series with these names.
pub(super) fn figure<'a>(
    class: &str,
    title: &str,
    svg: &str,
    names: impl Iterator<Item = &'a str>,
) -> String {
    let key = |(at, name)| {
        let RGBColor(r, g, b) = colour(at);
        format!("<span><i style=\"background:rgb({r},{g},{b})\"></i>{}</span>", encode_text(name))
    };
    let (title, legend) = (encode_text(title), names.enumerate().map(key).collect::<String>());
    format!(
        "<figure class=\"{class}\"><figcaption>{title}</figcaption>\n{svg}<div class=\"legend\">{legend}</div></figure>\n"
    )
}
