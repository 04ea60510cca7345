//! Repeated measurements of one figure.

use std::fmt;

/// Displays as the median and, in brackets, the range.
pub struct Sample(Vec<f64>);

impl Sample {
    pub fn of<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Self {
        let mut values: Vec<f64> = runs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = formatter.precision().unwrap_or(0);
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        write!(formatter, "{:.digits$}", self.median())?;
        if least < most {
            write!(formatter, " ({least:.digits$}–{most:.digits$})")?;
        }
        Ok(())
    }
}
