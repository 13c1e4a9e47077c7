//! Populations from files, as people save them.

use agentbus_sim::economy::Economy;
use agentbus_sim::{
    ErrorKind, OutputDir, Profile, Result, ValueType, World, json, load_population,
    load_population_as,
};
use serde_json::Value;

use crate::support::{assert_fails, builder, idle, profile, rows};

fn load(name: &str, contents: impl AsRef<[u8]>) -> Result<Vec<Profile>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    load_population(folder.path().join(name))
}

fn people() -> [Profile; 2] {
    [profile(7, json!({"name": "Zoë, A", "hourly_pay": 21.5})), profile(9, json!({"name": "Bo"}))]
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "id,name,hourly_pay\n7,\"Zoë, A\",21.5\n9,Bo,\n";
    for text in [
        clean,
        &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        "id;name;hourly_pay\n7;Zoë, A;21,50\n9;Bo;\n",
        "id\tname\thourly_pay\n7\tZoë, A\t21.5\n9\tBo\n",
        "ID| Name |Hourly Pay\n7|Zoë, A|21.5\n9|Bo|",
        "Sample people, 2030,,\n\nid,name,hourly_pay\n\n7,\"Zoë, A\",21.5\n,,\n9,Bo,\n\n",
        ",id,name,hourly_pay\n0,7.0,\"Zoë, A\",21.5\n1,9.0,Bo,\n",
    ] {
        assert_eq!(load("people.csv", text).unwrap(), people(), "{text:?}");
    }
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    assert_eq!(load("people.txt", utf16.collect::<Vec<_>>()).unwrap(), people());
}

#[test]
fn json_and_json_lines_give_the_same_people() {
    let zoe = r#"{"ID": 7, "Name": "Zoë, A", "hourly pay": 21.5}"#;
    let bo = r#"{"id": "9", "name": "Bo", "hourly_pay": null}"#;
    for text in [
        format!("[{zoe}, {bo}]"),
        format!(r#"{{"title": "Sample", "people": [{zoe}, {bo}]}}"#),
        format!("\u{feff}{zoe}\r\n\r\n{bo}"),
    ] {
        assert_eq!(load("people.json", &text).unwrap(), people(), "{text}");
    }
}

#[test]
fn neither_a_title_nor_a_person_is_taken_for_the_header() {
    for (text, first) in [
        ("Pay, made up\nwage,age\n20,30\n", json!({"wage": 20, "age": 30})),
        ("x;y\n1,5;2,5\n3,5;4,5", json!({"x": 1.5, "y": 2.5})),
        ("age;fun\n30;a, b, c\n41;d, e, f", json!({"age": 30, "fun": "a, b, c"})),
        ("town;fun\nRy;a, b, c\nAy;d, e, f", json!({"town": "Ry", "fun": "a, b, c"})),
        ("town,owner\nBoise,Y\nSalem,N\n", json!({"town": "Boise", "owner": "Y"})),
        ("name,2030\nAda,5\n", json!({"name": "Ada", "2030": 5})),
        ("town,state\nBoise,ID\nSalem,OR\n", json!({"town": "Boise", "state": "ID"})),
        ("age,income\n30,wage\n70,pension\n", json!({"age": 30, "income": "wage"})),
    ] {
        assert_eq!(load("people.csv", text).unwrap()[0], profile(1, first));
    }
}

#[test]
fn a_broken_json_file_is_not_read_as_a_table() {
    let text = "// People\n[\n{\"id\": 1},\n{\"id\": 2}\n]\n";
    assert_fails(load("people.json", text), ErrorKind::Invalid, "line 1 column 1");
}

#[test]
fn cells_get_their_types_and_people_with_no_id_are_numbered() {
    let text = "code,owner,friends,savings\n007,TRUE,\"[2, 3]\",\"1,250.75\"\n";
    let fields = json!({"code": "007", "owner": true, "friends": [2, 3], "savings": 1250.75});
    assert_eq!(load("people.csv", text).unwrap(), [profile(1, fields)]);
}

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_its_row_and_column() {
    for (text, words) in [
        (
            "Title\r\n\r\nid;wage\r\n1;1.250\r\n",
            "row 4, column `wage`: `1.250` could be 1.25 or 1250",
        ),
        ("id,name\n1,Ada\n1,Bo\n", "row 3, column `id`: the id 1 is used twice"),
        ("id,name\n1,Ada\n,Bo\n", "row 3, column `id`: give everyone an id"),
        ("id,wage\n1,20\n2,30\nTotal,50\n", "row 4: `Total` seems to be no person"),
        ("name,wage\nAda,20\nTOTAL:,20\n", "row 3: `Total` seems to be no person"),
        ("id,wage\n1,20\n2,30\nSumme,50\n", "row 4, column `id`: \"Summe\" is not a whole number"),
        (
            "id,wage\nP1,20\nP2,30\nSumme,50\n",
            "row 4, column `id`: `Summe` is not like the other ids",
        ),
        ("\"id\" \"name\"\n\"1\" 7 \"Zoë, A\"\n", "parted by spaces"),
        ("id,name\nP1,Ada\nP1,Bo\n", "row 3, column `id`: the id P1 is used twice"),
        (
            "id,friends\n1,\"2,3\"\n2,1\n",
            "row 2, column `friends`: `2,3` could be a list or a number",
        ),
        ("id,friends\n101,\"102,103\"\n103,\"101,102,103\"\n", "could be a list or a number"),
        ("id;pay\n1;1.5\n2;2,05\n", "column `pay`: `2,05` and `1.5` have different decimal signs"),
        (
            "id,country\n1,DE\n2,NA\n",
            "row 3, column `country`: `NA` could be text or a missing value",
        ),
        ("\"id\" \"name\"\n\"1\" 7 \"Ada\"\n", "parted by spaces"),
        ("name age\nAda 30\n", "parted by spaces"),
        (r#"{"columns": ["age"], "index": [0, 1], "data": [[30], [41]]}"#, "hold a table as lists"),
        ("id,name\n1,Ada\n2,Bo,Jr\n", "row 3, column 3: `Jr` has no heading"),
        ("id,Name,name\n1,Ada,Bo\n", "row 1: two columns are named `name`"),
        ("id,name\n1,\"Ada\n2,Bo\n", "row 2 opens a quotation mark"),
        ("1,Ada,20\n2,Bo,30", "row 1, column 1: `1` could be a heading or a value"),
        ("Ada,20\nBo,30", "row 1, column 2: `20` could be a heading or a value"),
        ("id;balance;version\n1;30.000;1.5", "row 2, column `balance`: `30.000` could be"),
        ("id,wage,balance\n1,\"18,5\",30.000", "row 2, column `balance`: `30.000` could be"),
        (r#"{"1": {"wage": 30}, "2": {"wage": 12}}"#, "hold one under each key"),
        (r#"{"id": 1, "people": [{"wage": 30}]}"#, "hold the people in `people`"),
        ("id,name\n", "there are no people"),
        ("{\"id\": 1}\n[2]\n", "line 2: a person is an object"),
        ("[{\"id\": 1},\n{\"id\" 2}]", "line 2 column 7"),
    ] {
        assert_fails(load("people", text), ErrorKind::Invalid, words);
    }
}

#[test]
fn nesting_and_columns_have_limits() {
    let nested = |depth| format!("[{{\"a\": {}{}}}]", "[".repeat(depth), "]".repeat(depth));
    assert_fails(load("people.json", nested(70)), ErrorKind::LimitExceeded, "64 levels");
    assert_fails(load("people.json", nested(100_000)), ErrorKind::Invalid, "recursion limit");
    let wide: Vec<_> = (0..5000).map(|n| format!("c{n}")).collect();
    assert_fails(load("people.csv", wide.join(",")), ErrorKind::LimitExceeded, "4096 columns");
}

#[test]
fn only_other_amounts_can_settle_a_columns_decimal_sign() {
    for text in ["id,wage,friends\n1,18.125,\"2,3\"", "id;wage;balance\n1;18,125;2,5"] {
        assert_eq!(load("people.csv", text).unwrap()[0].get("wage"), Some(&json!(18.125)));
    }
}

#[test]
fn the_only_line_of_a_json_lines_file_is_one_person() {
    let ada = json!({"name": "Ada", "children": [{"name": "Bo"}]});
    assert_eq!(load("people.jsonl", ada.to_string()).unwrap(), [profile(1, ada)]);
}

fn column(text: &str, name: &str) -> Value {
    load("people.csv", text).unwrap().iter().map(|it| json!(it.get(name))).collect()
}

fn ids(text: &str) -> Vec<u64> {
    load("people", text).unwrap().iter().map(Profile::id).collect()
}

#[test]
fn a_column_has_one_type_which_all_of_its_cells_decide() {
    for (cells, expected) in [
        ("\"2,3\"|\"1,3,4\"|5", json!([[2, 3], [1, 3, 4], [5]])),
        ("\"1,234\"|\"2, 3\"", json!([[1, 234], [2, 3]])),
        ("02139|10115", json!(["02139", "10115"])),
        ("\"=\"\"02139\"\"\"|10115", json!(["02139", "10115"])),
        ("1.10|1.2.3", json!(["1.10", "1.2.3"])),
        ("true|maybe", json!(["true", "maybe"])),
        ("30|prefer not to say", json!(["30", "prefer not to say"])),
        ("[1]|[see above]", json!(["[1]", "[see above]"])),
        ("7|123456789012345678901234567890", json!(["7", "123456789012345678901234567890"])),
        ("9007199254740993|18446744073709551615", json!([9007199254740993_u64, u64::MAX])),
        ("２１．５|30", json!([21.5, 30])),
        ("30|#N/A|NaN|.|2.5", json!([30, null, null, null, 2.5])),
        ("\"1,250,000\"|800", json!([1_250_000, 800])),
    ] {
        let body: String =
            (1..).zip(cells.split('|')).map(|(id, it)| format!("{id},{it}\n")).collect();
        assert_eq!(column(&format!("id,a\n{body}"), "a"), expected, "{cells}");
    }
    assert_eq!(column("id,a,score\n1,\"2,3\",0.5\n", "a"), json!([[2, 3]]));
    assert_eq!(column("id;a\n1;2,3\n2;1,3,4\n", "a"), json!([[2, 3], [1, 3, 4]]));
    assert_eq!(column("id,a,age\n1,DE,\n2,NA,30\n", "a"), json!(["DE", "NA"]));
}

#[test]
fn pairs_of_ids_are_never_decimals_whatever_parts_the_columns() {
    for separator in [";", "\t", "|"] {
        let table = |text: &str| text.replace(';', separator);
        for (text, name) in [
            ("id;friends\n1;2,3\n2;1,3\n3;1,2\n", "friends"),
            ("id;wage;knows\n1;20,5;2,3\n2;18;1\n3;19,25;\n", "knows"),
            ("id;Friends\n1;2,30\n2;1,44\n", "friends"),
            ("id;peer_ids\n1;102,103\n2;1\n", "peer_ids"),
        ] {
            let words = format!("row 2, column `{name}`");
            assert_fails(load("people.csv", table(text)), ErrorKind::Invalid, &words);
        }
        let incomes = table("id;income\n1;2100,5\n2;1800,25\n");
        assert_eq!(column(&incomes, "income"), json!([2100.5, 1800.25]));
    }
}

#[test]
fn friends_are_a_list_whatever_parts_them() {
    for cell in ["2;3", "2|3", "2 3", "c(2, 3)", "(2, 3)", "[2 3]", "{2, 3}", "2,3,"] {
        let text = format!("id,friends\n1,\"{cell}\"\n2,1.0\n");
        assert_eq!(column(&text, "friends"), json!([[2, 3], [1]]), "{cell}");
    }
    assert_eq!(column("id,friends\n1,many\n2,2 3\n", "friends"), json!(["many", "2 3"]));
}

#[test]
fn ids_that_would_point_at_the_wrong_people_are_refused() {
    for (text, words) in [
        (",age,friends\n0,30,[1]\n1,41,[0]\n", "column `friends`: it counts people from 0"),
        ("user_id,friends\n17,[23]\n23,[17]\n", "it seems to point at `user_id`"),
        (r#"[{"pid": 2, "ties": [1]}, {"pid": 1, "ties": [2]}]"#, "it seems to point at `pid`"),
        ("id,age\n1.23457E+11,30\n", "row 2, column `id`: a spreadsheet has rounded the id"),
    ] {
        assert_fails(load("people", text), ErrorKind::Invalid, words);
    }
    assert_eq!(ids("user_id,friends\n17,[2]\n23,[1]\n"), [1, 2]);
}

#[test]
fn only_columns_that_point_at_people_get_their_numbers() {
    let text = "id,zip,spouse\n00001,00002,00002\n00002,02139,00001\n";
    assert_eq!(column(text, "zip"), json!(["00002", "02139"]));
    assert_eq!(column(text, "spouse"), json!([2, 1]));
    let text = "id,login,spouse\nalice,alice,bob\nbob,bob,alice\n";
    assert_eq!(column(text, "login"), json!(["alice", "bob"]));
    assert_eq!(column(text, "spouse"), json!([2, 1]));
}

#[test]
fn the_caller_can_settle_a_columns_type() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "id,Friends,zip,pay,tags\n1,\"2,3\",10115,\"2,5\",a; b\n").unwrap();
    let types = [
        ("friends", ValueType::List),
        ("ZIP", ValueType::Text),
        ("pay", ValueType::Number),
        ("tags", ValueType::List),
    ];
    let fields = json!({"friends": [2, 3], "zip": "10115", "pay": 2.5, "tags": ["a", "b"]});
    assert_eq!(load_population_as(&file, types).unwrap(), [profile(1, fields)]);
    assert_fails(
        load_population_as(&file, [("frends", ValueType::List)]),
        ErrorKind::Invalid,
        "mean `friends`?",
    );
    assert_fails(
        load_population_as(&file, [types[0], types[2], ("tags", ValueType::Number)]),
        ErrorKind::Invalid,
        "`a; b` is not a number",
    );
}

#[test]
fn the_ids_are_those_of_the_file_whatever_its_column_is_called() {
    for text in [
        "agent_id,age\n7,30\n9,41\n",
        "\"\",\"Agent.ID\",\"age\"\n\"1\",7,30\n\"2\",9,41\n",
        "Respondent ID;age\n7;30\n9;41\n",
        "agent_id,id\n1,7\n2,9\n",
        "id,age\n007,30\n009,41\n",
        "Sample people\nid,age\nP007,30\nP009,41\n",
        r#"[{"agentId": 7}, {"agentId": 9}]"#,
        "{\"id\": \"P007\"}\n{\"id\": \"P009\"}",
    ] {
        assert_eq!(ids(text), [7, 9], "{text}");
    }
}

#[test]
fn labels_are_kept_and_friends_point_at_the_right_people() {
    let text = "id,friends,spouse,grade\nP007,\"P009,P012\",P009,P\nP009,P007,P007,A\n";
    let ada = json!({"agent_label": "P007", "friends": [9, 12], "spouse": 9, "grade": "P"});
    assert_eq!(load("people.csv", text).unwrap()[0], profile(7, ada));
    let text = "id,name,friends\nada,ada,\"['bo', 'cy']\"\nbo,Bo,[]\ncy,Cy,['ada']\n";
    let ada = json!({"agent_label": "ada", "name": "ada", "friends": [2, 3]});
    assert_eq!(load("people.csv", text).unwrap()[0], profile(1, ada));
    assert_eq!(column("id,friends\n007,009\n009,\"007;010\"\n", "friends"), json!([[9], [7, 10]]));
}

/// These are as R 4 and pandas 3 wrote them.
#[test]
fn data_frames_give_the_same_people_as_r_and_pandas_export_them() {
    let expected = [
        profile(
            1,
            json!({"name": "Ada", "age": 30, "pay": 21.5, "zip": "02139", "owner": true, "friends": [2, 100000]}),
        ),
        profile(
            2,
            json!({"name": "Zoë, A", "pay": 1250, "zip": "10115", "owner": false, "friends": [1]}),
        ),
        profile(100000, json!({"age": 41, "zip": "94110", "friends": [1, 2]})),
    ];
    let r = r#""","id","name","age","pay","zip","owner","friends"
"1",1,"Ada",30,21.5,"02139",TRUE,"2,100000"
"2",2,"Zoë, A",NA,1250,"10115",FALSE,"1"
"3",1e+05,NA,41,NA,"94110",NA,"1,2"
"#;
    let r2 = r#""";"id";"name";"age";"pay";"zip";"owner";"friends"
"1";1;"Ada";30;21,5;"02139";TRUE;"2,100000"
"2";2;"Zoë, A";NA;1250;"10115";FALSE;"1"
"3";1e+05;NA;41;NA;"94110";NA;"1,2"
"#;
    let r_table = r2[3..].replace(';', "\t").replace("21,5", "21.5");
    let pandas = r#",id,name,age,pay,zip,owner,friends
0,1,Ada,30.0,21.5,02139,True,"[2, 100000]"
1,2,"Zoë, A",,1250.0,10115,False,[1]
2,100000,,41.0,,94110,,"[1, 2]"
"#;
    let pandas2 = "id;name;age;pay;zip;owner;friends\n1;Ada;30,0;21,5;02139;True;[2, 100000]\n\
                   2;Zoë, A;;1250,0;10115;False;[1]\n100000;;41,0;;94110;;[1, 2]\n";
    for text in [r, r2, &r_table, pandas, pandas2, &format!("sep=;\r\n{pandas2}")] {
        assert_eq!(load("people.csv", text).unwrap(), expected, "{text}");
    }
    assert_eq!(column("\"id\",\"a\"\n1,\"NA\"\n2,\"DE\"\n3,NA\n", "a"), json!(["NA", "DE", null]));
    assert_fails(load("people.xlsx", "PK"), ErrorKind::Invalid, "export it as CSV");
}

#[test]
fn the_rows_of_labels_in_a_qualtrics_export_are_no_people() {
    let (head, people) = (
        "StartDate,ResponseId,Q1\nStart Date,Response ID,How old are you?\n",
        "2030-05-01 08:00:00,R_3kf8a,30\n2030-05-01 09:00:00,R_1zq2b,41\n",
    );
    let import_ids =
        ["startDate", "_recordId", "QID1"].map(|it| format!(r#""{{""ImportId"":""{it}""}}""#));
    for text in [format!("{head}{}\n{people}", import_ids.join(",")), format!("{head}{people}")] {
        assert_eq!(column(&text, "q1"), json!([30, 41]));
        assert_eq!(column(&text, "agent_label"), json!(["R_3kf8a", "R_1zq2b"]));
    }
}

#[test]
fn a_long_integer_in_json_keeps_its_digits() {
    let people = load("people.json", r#"[{"code": 18446744073709551617}]"#).unwrap();
    assert_eq!(people[0].get("code"), Some(&json!("18446744073709551617")));
}

#[tokio::test]
async fn our_own_export_gives_the_people_that_it_was_made_from() {
    let text = "id,name,zip,friends,motto\nP007,-Ada,02139,P009,a;=b\nP009,,10115,\"P007,P009\",\n";
    let (people, folder) = (load("people.csv", text).unwrap(), tempfile::tempdir().unwrap());
    let output = OutputDir::create(folder.path()).unwrap();
    let town =
        builder(World::new()).agents("citizen", idle(), people.clone()).economy(Economy::new());
    town.arm("control")
        .output(output.clone())
        .start()
        .await
        .unwrap()
        .intervene([9], "Hello")
        .await
        .unwrap();
    output.export_csv().unwrap();
    for file in ["core_agent_profile.csv", "replay/core_agent_profile.00.jsonl"] {
        assert_eq!(load_population(folder.path().join(file)).unwrap(), people, "{file}");
    }
    assert_eq!(
        rows(folder.path(), "core_intervention", &["agent_id", "agent_label"]),
        json!([[9, "P009"]])
    );
}

#[test]
fn a_whole_number_that_pandas_wrote_with_a_fraction_fits_an_integer_attribute() {
    let ada = load("people.json", r#"[{"age": 30.0}]"#).unwrap().remove(0);
    let age = agentbus_sim::Attribute::new("age", ValueType::Integer, 0);
    assert_eq!(
        agentbus_sim::Memory::new(ada, [age]).unwrap().status().require::<u8>("age").unwrap(),
        30
    );
}

#[test]
fn pairs_that_count_people_from_zero_are_never_decimals() {
    for text in ["age;knows\n30;1,2\n41;0,2\n52;0,1\n", "age;knows\n30;1\n41;0,2\n52;0,1\n"] {
        assert_fails(load("people.csv", text), ErrorKind::Invalid, "could be a list or a number");
    }
    assert_eq!(column("age;share\n30;0,1\n41;0,2\n52;0,1\n", "share"), json!([0.1, 0.2, 0.1]));
    assert_eq!(column("age;score\n30;1,2\n41;0,3\n52;0,1\n", "score"), json!([1.2, 0.3, 0.1]));
}

#[test]
fn a_number_that_is_not_finite_is_refused_by_name() {
    for (text, words) in [
        ("id,ratio\n1,2.5\n2,Inf\n", "row 3, column `ratio`: `Inf` is infinite"),
        ("id;wage\n1;-inf\n2;2,5\n", "row 2, column `wage`: `-inf` is infinite"),
        ("[{\"name\": \"Zoë\",\n\"é\": NaN}]", "line 2 column 7: JSON has no `NaN`"),
        ("{\"a\": 1}\n{\"a\": [-Infinity]}", "JSON has no `Infinity`"),
    ] {
        assert_fails(load("people", text), ErrorKind::Invalid, words);
    }
    assert_eq!(column("id,unit\n1,Inf\n2,Cav\n", "unit"), json!(["Inf", "Cav"]));
}

#[test]
fn a_repeated_json_key_is_refused_wherever_it_is() {
    for text in [
        r#"[{"age": 30, "age": 41}]"#,
        r#"[{"child": {"age": 3, "\u0061ge": 4}}]"#,
        r#"{"age": [{"id": 1}], "age": [{"id": 2}]}"#,
        "{\"age\": 30}\n{\"age\": 30, \"age\": 41}",
        "id;child\n1;{'age': 3, 'age': 4}\n",
    ] {
        assert_fails(load("people", text), ErrorKind::Invalid, "the key `age` is repeated");
    }
    let survey = r#"{"elements": [{"type": "text", "name": "a", "name": "b"}]}"#;
    assert_fails(survey.parse::<agentbus_sim::Survey>(), ErrorKind::Invalid, "`name` is repeated");
}

#[test]
fn a_data_frame_of_one_column_has_its_header_found() {
    assert_eq!(column(",age\n0,30\n1,41\n", "age"), json!([30, 41]));
    assert_eq!(column("\"\",\"town\"\n\"1\",\"Ry\"\n", "town"), json!(["Ry"]));
    let friends = load("people.csv", ",friends\n0,[1]\n1,[0]\n");
    assert_fails(friends, ErrorKind::Invalid, "it counts people from 0");
}
