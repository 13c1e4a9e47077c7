//! The range of an axis, and the numbers on it.

/// The range of some values, with a margin, and never empty.
pub(super) fn span(values: impl Iterator<Item = f64> + Clone, margin: f64) -> std::ops::Range<f64> {
    let low = values.clone().reduce(f64::min).unwrap_or(0.0);
    let high = values.reduce(f64::max).unwrap_or(1.0);
    let size = low.abs().max(high.abs());
    let is_flat = high - low <= (size * 1e-9).max(1e-12);
    let room = if is_flat { (size * 0.1).max(1.0) } else { (high - low) * margin };
    low - room..high + room
}

/// A number on an axis, in thousands or more where those tell its ticks apart.
pub(super) fn label(value: f64, span: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let unit = units.into_iter().find(|(unit, _)| value.abs() >= *unit && span >= unit / 10.0);
    let (unit, suffix) = unit.unwrap_or((1.0, ""));
    let decimals = (2.0 - (span / unit).log10().floor()).clamp(0.0, 15.0) as usize;
    let text = format!("{:.decimals$}", value / unit);
    let text = if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
    match text {
        _ if value.abs() >= 1e16 => format!("{value:.2e}"),
        "-0" => "0".to_owned(),
        _ => format!("{text}{suffix}"),
    }
}
