//! Runs the program as a user would.

use std::process::Command;

use agentbus_sim::Replay;

#[test]
fn a_day_has_two_rush_hours_in_which_trips_wait() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_town"));
    command.args(["--citizens", "200", "--capacity", "9", "--out"]).arg(folder.path());
    assert!(command.output().unwrap().status.success());

    let (mut trips, mut waited) = ([0_u32; 24], [0.0; 24]);
    for row in Replay::open(folder.path()).unwrap().table("town_trip").unwrap().rows() {
        let row = row.unwrap();
        let number = |column| row.get_as::<f64>(column).unwrap().unwrap();
        let hour = (number("departure") / 3600.0) as usize;
        trips[hour] += 1;
        waited[hour] += number("delay_seconds");
    }
    let mean_wait = |hour: usize| waited[hour] / f64::from(trips[hour]);
    assert!(trips[3] == 0 && trips[7].min(trips[17]) > 2 * trips[10], "{trips:?}");
    assert!(mean_wait(7).min(mean_wait(17)) > 2.0 * mean_wait(10), "{waited:?}");

    let page = std::fs::read_to_string(folder.path().join("report.html")).unwrap();
    assert!(page.contains(", 0 failed") && page.contains("began at 7:00"));
    assert_eq!(page.matches("<svg").count(), 5);
    assert_eq!(command.output().unwrap().status.code(), Some(1));
}
