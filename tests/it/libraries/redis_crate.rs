//! The `redis` crate's plain connections, which cannot reconnect at all.

use redis::{Connection, FromRedisValue};

use crate::rig::{PATIENCE, eventually};

#[track_caller]
fn query<T: FromRedisValue>(connection: &mut Connection, words: &[&str]) -> T {
    redis::cmd(words[0])
        .arg(&words[1..])
        .query(connection)
        .unwrap()
}

#[test]
fn keeps_its_database_script_subscription_and_blocked_pop() {
    let mut cluster = super::cluster();
    let url = format!("redis://{}/3", cluster.proxies[0].config.app);
    let [mut client, mut subscriber, mut consumer] = [(); 3].map(|()| {
        let connection = redis::Client::open(&*url)
            .unwrap()
            .get_connection()
            .unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection
    });
    let sha: String = query(
        &mut client,
        &["SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])"],
    );
    assert_eq!(
        query::<i64>(&mut client, &["EVALSHA", &sha, "1", "count"]),
        1
    );
    let mut subscriber = subscriber.as_pubsub();
    subscriber.subscribe("news").unwrap();
    let popped =
        std::thread::spawn(move || query::<Vec<String>>(&mut consumer, &["BLPOP", "queue", "0"]));
    eventually("the pop blocks", || {
        cluster.nodes[0].info("blocked_clients").unwrap() == "1"
    });

    cluster.wait_for_replicas();
    cluster.nodes[0].kill();

    assert_eq!(
        query::<i64>(&mut client, &["EVALSHA", &sha, "1", "count"]),
        2
    );
    let both = redis::pipe()
        .atomic()
        .incr("count", 1)
        .get("count")
        .query(&mut client);
    assert_eq!(both, Ok((3, 3)));
    assert_eq!(query::<i64>(&mut client, &["RPUSH", "queue", "item"]), 1);
    assert_eq!(popped.join().unwrap(), ["queue", "item"]);
    eventually("the subscription has moved", || {
        query::<i64>(&mut client, &["PUBLISH", "news", "hello"]) == 1
    });
    assert_eq!(
        subscriber.get_message().unwrap().get_payload_bytes(),
        b"hello"
    );
}
