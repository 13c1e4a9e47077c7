//! A made-up town: a grid of streets, with a river that three bridges cross.

use agentbus_sim::town::{Road, TownMap};
use agentbus_sim::{Position, Profile, Random, Result, json};

/// The junctions along each side.
const SIDE: usize = 13;
const BLOCK_METRES: f64 = 600.0;
/// The river runs east of the junctions with this `x`.
const RIVER: usize = 3;

pub(crate) fn town(citizens: u64, capacity: f64, seed: u64) -> Result<(TownMap, Vec<Profile>)> {
    let (mut map, mut random) = (TownMap::new(), Random::new(seed));
    let (main_road, street) = (Road::new(45.0, capacity)?, Road::new(25.0, capacity / 3.0)?);
    let is_main = |line: usize| line % 4 == 2;
    let road_along = |line| if is_main(line) { main_road } else { street };
    let (mut junctions, mut homes, mut workplaces) = (Vec::new(), Vec::new(), Vec::new());
    for (x, y) in (0..SIDE * SIDE).map(|at| (at % SIDE, at / SIDE)) {
        let [east, north] = [x, y].map(|it| (it as f64 + random.between(-0.2, 0.2)) * BLOCK_METRES);
        let here = map.junction(Position::new(east, north)?)?;
        if x > 0 && (x - 1 != RIVER || is_main(y)) {
            map.road(junctions[junctions.len() - 1], here, road_along(y))?;
        }
        if y > 0 {
            map.road(junctions[junctions.len() - SIDE], here, road_along(x))?;
        }
        junctions.push(here);

        let from_centre = x.abs_diff(7).max(y.abs_diff(6));
        let kind = match random.below(12) {
            _ if from_centre <= 1 => "work",
            0..4 if from_centre == 2 => "food",
            4..8 if from_centre == 2 => "work",
            0 => "shop",
            1 => "leisure",
            _ => "home",
        };
        let name = format!("{kind} {}{}", char::from(b'A' + x as u8), y + 1);
        map.place(&name, kind, here)?;
        match kind {
            "home" => homes.push(name),
            "work" => workplaces.push(name),
            _ => {}
        }
    }
    let person = |id| {
        let (home, work) = (random.pick(&homes), random.pick(&workplaces));
        let work = work.filter(|_| random.chance(0.7));
        Profile::with_fields(
            id,
            json!({"name": format!("Sample {id}"), "home": home, "work": work}),
        )
    };
    Ok((map, (1..=citizens).map(person).collect::<Result<_>>()?))
}
