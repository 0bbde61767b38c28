//! The samples of all runs.

/// Who was measured, what, and the samples in rising order.
#[derive(Default)]
pub struct Figures(Vec<(String, &'static str, Vec<f64>)>);

impl Figures {
    pub fn add(&mut self, who: &str, what: &'static str, value: f64) {
        eprintln!("{who}: {what} {}", number(value));
        match self.0.iter_mut().find(|row| row.0 == who && row.1 == what) {
            Some((.., samples)) => samples.insert(samples.partition_point(|sample| *sample < value), value),
            None => self.0.push((who.into(), what, vec![value])),
        }
    }

    /// In the order in which they were first taken.
    pub fn measures(&self, who: &str) -> Vec<&'static str> {
        self.0.iter().filter(|row| row.0 == who).map(|row| row.1).collect()
    }

    fn samples(&self, who: &str, what: &str) -> Option<&[f64]> {
        self.0.iter().find(|row| row.0 == who && row.1 == what).map(|row| &*row.2)
    }

    pub fn median(&self, who: &str, what: &'static str) -> Option<f64> {
        self.samples(who, what).map(|samples| samples[samples.len() / 2])
    }

    /// The median, then the least and the most unless they look the same.
    pub fn show(&self, who: &str, what: &'static str) -> Option<String> {
        let samples = self.samples(who, what)?;
        let [least, median, most] = [0, samples.len() / 2, samples.len() - 1].map(|place| number(samples[place]));
        Some(if least == most { median } else { format!("{median} ({least}–{most})") })
    }
}

/// With three significant digits, but no decimals on a count.
pub fn number(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0 } else { usize::from(value < 100.0) + usize::from(value < 10.0) };
    format!("{value:.decimals$}")
}
