//! What came of each branch, and the page that shows them together.

use std::collections::BTreeMap;

use agentbus_sim::{Answer, Chart, Estimate, Report};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Branch {
    pub(crate) name: &'static str,
    /// The mean distance from neutral: at the start, and after each step.
    pub(crate) polarization: Vec<f64>,
    pub(crate) survey: BTreeMap<u64, Vec<Answer>>,
    pub(crate) interviews: BTreeMap<u64, String>,
    pub(crate) failed_turns: u64,
}

impl Branch {
    fn count(&self, question: &str, answer: impl Into<serde_json::Value>) -> usize {
        let answer = answer.into();
        self.survey
            .values()
            .flatten()
            .filter(|it| it.name == question && it.answer == answer)
            .count()
    }
}

pub(crate) fn of(about: &str, question: &str, branches: &[Branch]) -> Report {
    let mut course = Chart::new("Mean distance from a neutral attitude", "Step");
    let mut answers =
        Chart::new("Citizens who gave each answer in the survey", "Support for the plan");
    for branch in branches {
        course = course.line(branch.name, (0..).map(f64::from).zip(branch.polarization.clone()));
        let counts = (0..=10).map(|rating| (rating, branch.count("support", rating) as f64));
        answers = answers.bars(branch.name, counts);
    }
    let shares = branches.iter().map(|branch| {
        let [yes, no] = ["Yes", "No"].map(|answer| branch.count("compromise", answer));
        (branch.name, Estimate::share(yes, yes + no))
    });
    let compromise = Chart::new("Share who would compromise, with its 95% interval", "Branch");
    let totals = branches.iter().map(|it| {
        let distance = format!("{:.2}", it.polarization.last().unwrap_or(&0.0));
        let unanswered =
            it.survey.values().flatten().filter(|answer| answer.error.is_some()).count();
        let counts = [it.count("compromise", "Yes"), unanswered, it.failed_turns as usize];
        [it.name.to_owned(), distance].into_iter().chain(counts.map(|count| count.to_string()))
    });
    let interviews = branches.iter().flat_map(|branch| {
        let row = |(id, answer): (&u64, &String)| {
            [branch.name.into(), format!("Sample {id}"), answer.clone()]
        };
        branch.interviews.iter().map(row)
    });
    Report::new("Polarization in three branches of one town")
        .text(&format!("{about} It reproduces no published result."))
        .chart(course)
        .chart(answers)
        .chart(compromise.bars("Share", shares))
        .table(
            ["Branch", "Distance from neutral", "Would compromise", "Unanswered", "Failed turns"],
            totals,
        )
        .heading(&format!("“{question}”"))
        .table(["Branch", "Citizen", "Answer"], interviews)
}
