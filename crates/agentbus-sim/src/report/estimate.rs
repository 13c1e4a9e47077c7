//! A value with its confidence interval.

const Z: f64 = 1.959_963_984_540_054;

/// A value for a [`Chart`](crate::Chart), with an interval around it or none. A number converts into
/// one without an interval, and `None` into one that is missing.
///
/// ```
/// # use agentbus_sim::Estimate;
/// let mean = Estimate::mean([4.0, 5.0, 6.0]);
/// let (low, high) = mean.interval.unwrap();
/// assert_eq!(format!("{} ({low:.2} to {high:.2})", mean.value), "5 (2.52 to 7.48)");
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// It is NaN if it is missing.
    pub value: f64,
    /// The low end and the high end.
    pub interval: Option<(f64, f64)>,
}

impl Estimate {
    /// A value with an interval of your own.
    pub fn new(value: f64, low: f64, high: f64) -> Self {
        Self { value, interval: Some((low, high)) }
    }

    /// The mean of independent values, with its 95% interval by Student's t. Those that are not
    /// finite are left out. One value has no interval, and none gives a missing mean.
    pub fn mean(values: impl IntoIterator<Item = f64>) -> Self {
        let values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        if values.len() < 2 {
            return mean.into();
        }
        let variance =
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = t_quantile(values.len() - 1) * (variance / count).sqrt();
        Self::new(mean, mean - margin, mean + margin)
    }

    /// The share that `count` is of `total`, with Wilson's 95% interval. It is missing if `total` is
    /// 0, or less than `count`.
    pub fn share(count: usize, total: usize) -> Self {
        if total == 0 || count > total {
            return f64::NAN.into();
        }
        let (share, total) = (count as f64 / total as f64, total as f64);
        let (centre, scale) = (share + Z * Z / (2.0 * total), 1.0 + Z * Z / total);
        let margin = Z * (share * (1.0 - share) / total + (Z / (2.0 * total)).powi(2)).sqrt();
        Self::new(share, ((centre - margin) / scale).max(0.0), ((centre + margin) / scale).min(1.0))
    }
}

/// The 97.5% quantile, to three decimals.
fn t_quantile(degrees: usize) -> f64 {
    // The Cornish–Fisher expansion below is too rough for these.
    const FIRST: [f64; 5] = [12.706_205, 4.302_653, 3.182_446, 2.776_445, 2.570_582];
    const TERMS: [f64; 4] = [2.372_271, 2.822_499, 2.555_850, 1.589_534];
    let expansion = || Z + TERMS.iter().rfold(0.0, |sum, term| (sum + term) / degrees as f64);
    FIRST.get(degrees - 1).copied().unwrap_or_else(expansion)
}

impl From<f64> for Estimate {
    fn from(value: f64) -> Self {
        Self { value, interval: None }
    }
}

impl From<Option<f64>> for Estimate {
    fn from(value: Option<f64>) -> Self {
        value.unwrap_or(f64::NAN).into()
    }
}
