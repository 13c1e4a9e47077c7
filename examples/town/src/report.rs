//! The day as a page: its rush hours, and where the traffic went.

use std::collections::BTreeMap;

use agentbus_sim::town::{RoadLoad, Town};
use agentbus_sim::{Chart, Estimate, Map, Replay, Report, Result, Values};

/// A road on which the mean wait is longer than this counts as jammed.
const JAM_SECONDS: f64 = 60.0;
/// An hour with fewer trips has no mean.
const MIN_TRIPS: usize = 10;
const KINDS: [&str; 4] = ["work", "food", "shop", "leisure"];

struct Trip {
    hour: usize,
    minutes: f64,
    waited: f64,
    purpose: String,
}

pub(crate) fn of(about: &str, town: &Town, replay: &Replay) -> Result<Report> {
    let trips = rows(replay, "town_trip", |row| {
        let to = row.get_as::<String>("to")?.and_then(|name| town.place(&name));
        Ok(Trip {
            hour: (number(row, "departure") / 3600.0) as usize,
            minutes: number(row, "seconds") / 60.0,
            waited: number(row, "delay_seconds") / 60.0,
            purpose: to.map(|place| place.kind().to_owned()).unwrap_or_default(),
        })
    })?;
    let on_the_road = rows(replay, "town_traffic", |row| {
        Ok(((number(row, "step") + 1.0) * crate::TICK as f64 / 3600.0, number(row, "travelling")))
    })?;
    let in_hour = |hour| trips.iter().filter(move |trip| trip.hour == hour);
    let mean_by_hour = |of: fn(&Trip) -> f64| {
        (0..24).map(move |hour| {
            let is_enough = in_hour(hour).count() >= MIN_TRIPS;
            (hour as f64 + 0.5, Estimate::mean(in_hour(hour).map(of).filter(|_| is_enough)))
        })
    };
    let mut by_purpose = BTreeMap::<_, Vec<_>>::new();
    trips.iter().for_each(|trip| by_purpose.entry(&trip.purpose).or_default().push(trip.minutes));
    let by_purpose = by_purpose.into_iter().map(|(purpose, all)| (purpose, Estimate::mean(all)));

    let busiest = |hours: std::ops::Range<usize>| hours.max_by_key(|&hour| in_hour(hour).count());
    let [morning, evening] = [0..12, 14..24].map(|hours| busiest(hours).unwrap_or_default());
    let summary = format!(
        "{} trips ended. The busiest hours of the morning and the evening began at {morning}:00 and \
         {evening}:00. Bands and whiskers are 95% intervals that take the trips as independent.",
        trips.len()
    );
    let departures = (0..24).map(|hour| (hour, in_hour(hour).count() as f64));
    let times = Chart::new("Minutes of the mean trip", "Hour of departure")
        .line_with_intervals("In all", mean_by_hour(|trip| trip.minutes))
        .line_with_intervals("In queues", mean_by_hour(|trip| trip.waited));
    Ok(Report::new("A day in a town")
        .text(about)
        .text(&summary)
        .chart(Chart::new("Citizens on the road", "Hour").line("On the road", on_the_road))
        .chart(Chart::new("Trips that began in each hour", "Hour").bars("Trips", departures))
        .map(map(town))
        .chart(times)
        .chart(Chart::new("Minutes of the mean trip", "Destination").bars("Minutes", by_purpose)))
}

fn map(town: &Town) -> Map {
    let is_jammed = |road: &RoadLoad| road.delay_seconds > JAM_SECONDS * road.trips as f64;
    let (jammed, free): (Vec<_>, Vec<_>) = town.roads().into_iter().partition(is_jammed);
    let lines =
        |roads: Vec<RoadLoad>| roads.into_iter().map(|it| (it.from, it.to, it.trips as f64));
    let roads = Map::new("The roads, as wide as their trips are many")
        .lines("Road", lines(free))
        .lines("Mean wait over a minute", lines(jammed));
    KINDS.into_iter().fold(roads, |map, kind| {
        let places = town.places().iter().filter(|place| place.kind() == kind);
        map.points(kind, places.map(|place| place.position()))
    })
}

/// A table exists only once it has a row.
fn rows<T>(replay: &Replay, table: &str, read: impl Fn(&Values) -> Result<T>) -> Result<Vec<T>> {
    replay.table(table).iter().flat_map(|table| table.rows()).map(|row| read(&row?)).collect()
}

fn number(row: &Values, column: &str) -> f64 {
    row.get(column).and_then(serde_json::Value::as_f64).unwrap_or(f64::NAN)
}
