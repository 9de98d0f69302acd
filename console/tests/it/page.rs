//! The page in Chromium, used as an operator would. A browser is slow to start, so each test does much.

use std::time::Duration;

use grainline::{Definition, Rate, WriterOptions};
use grainline_test_support::{eventually, shared_object};
use serde_json::json;

use crate::browser::{Browser, CONTROL, DOWN, ENTER, ESCAPE, SHIFT};
use crate::support::{BLUE, RED, Site, VIDEO};

const MARKUP: &str = "<img src=x onerror=\"document.title='x'\"><b>";
const NOTHING_IS_LIVE: &str =
    "all('.monitor').length && !one('main :is([data-look=live], [data-level=good])')";

#[test]
fn the_wall_shows_a_domain_and_never_an_old_picture_as_live() {
    shared_object("libmxl_payload_test.so");
    let (mut site, browser) = (Site::new("studio"), Browser::start());
    let mut console = site.console("");
    browser.open(&format!("http://{}/", console.address));
    browser.until("text('.empty').includes('not been let in')");
    browser.open(&console.link());
    browser.until("text('.empty').includes('grainline write')");
    assert_eq!(
        browser.eval("[location.hash, document.cookie]"),
        json!(["#/flows", ""])
    );
    browser.command("/refresh", json!({}));
    browser.until("text('.empty').includes('No flows yet')");
    browser.press(['2']);
    browser.until("text('.empty').includes('Routing needs a node')");
    browser.press(['1']);

    let _on_gpu = site.camera("Blue", BLUE, "--payload test");
    let mut red = site.camera("Red", RED, "");
    let _others = [
        site.write("Tone", "--audio 3x8000"),
        site.write(MARKUP, "--data 5"),
    ];
    browser.until(&format!(
        "shows(tile('Red'), {RED:?}) && shows(tile('Blue'), {BLUE:?})"
    ));
    browser.until("tile('Tone')?.innerText.includes('−18 dBFS') && all('.bar').length == 3");
    browser.until(r"/96x54p5 v210\s+this host\s+.+s · \d+ lost/.test(tile('Red').innerText)");
    browser.until(&format!("tile({MARKUP:?})?.innerText.includes({MARKUP:?})"));
    assert_eq!(browser.eval("all('main img, main b').length"), 0);

    // A writer that commits on demand never stalls, so only the page can tell that its picture is old.
    let still = Definition::video(96, 54, Rate::hz(50))
        .label("Still")
        .build()
        .unwrap();
    let writer = site
        .domain
        .grain_writer(&still, &WriterOptions::new().intermittent(true));
    (writer
        .as_ref()
        .unwrap()
        .write(1, &vec![0; still.grain_size().unwrap()]))
    .unwrap();
    browser.until(
        "look(tile('Still')) == 'old' && tile('Still').innerText.includes('No new picture')",
    );
    drop(writer);
    browser.until("tile('Still').innerText.includes('ENDED')");

    red.writer.stop();
    browser.until("look(one('.tile')) == 'stopped' && /STALLED[^]*Red/.test(text('.tile'))");
    browser.until("all('.tile').indexOf(tile('Red')) < all('.tile').indexOf(tile('Blue'))");
    red.writer.resume();
    browser.until(&format!("shows(tile('Red'), {RED:?})"));

    browser.press("/V210 red".chars());
    browser.until("text('.tile .title .label') == 'Red'");
    browser.press([DOWN, ENTER]);
    browser.until(&format!(
        "text('h1') == 'Red' && shows(one('.flow'), {RED:?})"
    ));
    browser.until(&format!(
        "text('.definition').includes('\"id\": \"{}\"')",
        red.id
    ));
    browser.until(
        "all('.plot .line').filter((line) => line.getAttribute('d').includes('L')).length == 3",
    );
    browser.press([ESCAPE]);
    browser.until("document.activeElement == tile('Red')");

    site.start("");
    browser.until(&format!(
        "tile('Red')?.innerText.includes('studio') && shows(tile('Red'), {RED:?})"
    ));
    site.node.as_mut().unwrap().stop();
    browser.until(&format!(
        "text('#alarm').includes('node does not answer') && {NOTHING_IS_LIVE}"
    ));
    site.node.as_mut().unwrap().resume();
    browser.until(&format!(
        "one('#alarm').hidden && shows(tile('Red'), {RED:?})"
    ));
    console.process.stop();
    browser.until(&format!(
        "text('#alarm').includes('No connection') && {NOTHING_IS_LIVE}"
    ));
    console.process.resume();
    browser.until(&format!(
        "one('#alarm').hidden && shows(tile('Red'), {RED:?})"
    ));
    console.process.kill();
    browser.until(&format!(
        "text('#alarm').includes('No connection') && {NOTHING_IS_LIVE}"
    ));
    browser.assert_no_errors();
}

#[test]
fn takes_switch_real_frames_and_the_page_says_what_is_on_air() {
    let ([mut studio, gallery], browser) = (Site::pair(""), Browser::start());
    let [mut red, blue] = [("Red", RED), ("Blue", BLUE)].map(|it| studio.camera(it.0, it.1, ""));
    let full_range = studio.write("Full", &format!("--video {VIDEO} --range full"));
    let mut console = gallery.console("");
    browser.open(&console.link());
    browser.until(&format!(
        "shows(tile('Red'), {RED:?}) && shows(tile('Blue'), {BLUE:?})"
    ));
    assert_eq!(gallery.domain.flows().unwrap(), []);
    browser.press(['2']);
    browser.until("text('.empty').includes('grainline route')");

    gallery.sees(&[&red, &blue, &full_range]);
    let out = gallery.route("Out Red");
    browser.until("cell('Red to Out')?.innerText == 'Main · on air'");
    browser.until(
        "cell('Full to Out')?.innerText == 'no fit' && cell('Out to Out').innerText == 'loop'",
    );
    browser.click("cell('Full to Out')");
    browser.until("text('.message').includes('FULL range') && one('.primary').disabled");

    let source = || gallery.route_of(out).feed.source.unwrap().flow;
    browser.click("cell('Blue to Out')");
    browser.until(&format!(
        "shows(one('.next'), {BLUE:?}) && shows(one('.on-air'), {RED:?})"
    ));
    assert_eq!(source(), red.id);
    let is_on_air = |label| format!("cell('{label} to Out').innerText == 'Main · on air'");
    browser.repeat_until(|| browser.click("one('.primary')"), &is_on_air("Blue"));
    gallery.carries(out, BLUE);
    browser.until(&format!(
        "shows(one('.on-air'), {BLUE:?}) && text('.undo').includes('Out: Red → Blue')"
    ));
    browser.repeat_until(|| browser.click("one('.undo button')"), &is_on_air("Red"));
    gallery.carries(out, RED);
    browser.until("one('.undo button').disabled");

    // By keyboard, from the cell that was clicked: Blue becomes the backup.
    browser.eval("one('.matrix').focus()");
    browser.press([SHIFT, ' ']);
    browser.until("cell('Blue to Out').innerText == 'Next backup'");
    browser.repeat_until(
        || browser.press([CONTROL, ENTER]),
        "cell('Blue to Out').innerText.startsWith('Backup')",
    );
    assert_eq!(source(), red.id);
    red.writer.stop();
    browser.until("cell('Blue to Out').innerText == 'Backup · on air'");
    browser.until("cell('Red to Out').innerText == 'Main · down'");
    gallery.carries(out, BLUE);
    browser.press([DOWN, DOWN]);
    browser.until("one('.cursor') == cell('Red to Out')");

    browser.press(['3']);
    browser.until(r"/studio → gallery\s+Up\s+stream\s+\d+\s+[\d.]+ Mbit\/s\s+[\d.]+ .?s\s+−?[\d.]+ .?s/.test(text('.links'))");
    browser.until(
        r#"text('.events').includes('"Red" has stalled') && /backup/.test(text('.events'))"#,
    );
    studio.node = None;
    browser.until(
        r"/studio\s+Gone/.test(text('.hosts')) && text('.events').includes('studio has gone')",
    );
    browser.press(['1']);
    browser
        .until("look(tile('Blue')) == 'stopped' && tile('Blue').innerText.includes('HOST GONE')");
    browser.assert_no_errors();
}

/// Scrolls an element for 5 s. Gives the count of frames, and the median and 95th percentile of their times.
const SCROLL: &str = "(async (element) => {
    const times = [];
    const start = await new Promise(requestAnimationFrame);
    for (let last = start; last - start < 5000; ) {
        element.scrollTop += 20;
        const now = await new Promise(requestAnimationFrame);
        times.push(now - last);
        last = now;
    }
    const percentile = (share) => times.sort((a, b) => a - b)[Math.floor(share * times.length)];
    return [times.length, percentile(0.5), percentile(0.95)];
})";

#[test]
#[ignore = "needs a minute"]
fn full_only_with_500_flows_the_page_works_only_on_what_is_in_view() {
    let (mut site, browser) = (Site::new("studio"), Browser::start());
    site.start("");
    let (rate, stop) = (Rate::hz(2), grainline::Interrupt::new());
    // Small, since an unoptimised node would fall behind with larger pictures.
    let video = |label| {
        Definition::video(96, 54, rate)
            .label(label)
            .build()
            .unwrap()
    };
    let writers = Vec::from_iter((0..450).map(|nth| {
        let options = WriterOptions::new().slots(2);
        (site
            .domain
            .grain_writer(&video(format!("Camera {nth}")), &options))
        .unwrap()
    }));
    for nth in 0..50 {
        let small = Definition::video(48, 2, rate).label(format!("Out {nth}"));
        site.client.create(&small.build().unwrap()).unwrap();
    }
    let stopped = stop.clone();
    let filming = std::thread::spawn(move || {
        let frame = [0, 2, 8, 32].repeat(writers[0].layout().grain_size / 4);
        for index in (rate.current_index()..).take_while(|_| !stopped.is_raised()) {
            grainline::time::sleep_until(rate.time_of(index));
            (writers.iter()).for_each(|writer| writer.write(index, &frame).unwrap());
        }
    });

    let mut console = site.console("");
    browser.set_screen(1920, 1080, 1.0);
    browser.open(&console.link());
    browser.until("all('.tile').length == 500 && one('[data-look=live]')");
    browser.devtools("Performance.enable", json!({"timeDomain": "threadTicks"}));
    let busy_ms = || {
        let metrics = browser.devtools("Performance.getMetrics", json!({}));
        let mut metrics = metrics["metrics"].as_array().unwrap().iter();
        let seconds = &metrics.find(|it| it["name"] == "TaskDuration").unwrap()["value"];
        seconds.as_f64().unwrap() * 1e3
    };
    let measure = |view: &str| {
        let before = busy_ms();
        std::thread::sleep(Duration::from_secs(5));
        let at_rest = busy_ms();
        let scroll = browser.eval(&format!("{SCROLL}(one('{view}'))"));
        let [frames, median, tail]: [f64; 3] = serde_json::from_value(scroll).unwrap();
        let (resting, scrolling) = ((at_rest - before) / 50.0, (busy_ms() - at_rest) / frames);
        println!("{view}: main thread {resting:.1}% at rest, {scrolling:.1} ms a scrolled frame");
        println!("{view}: {frames} frames, median {median:.1} ms, 95th percentile {tail:.1} ms");
    };
    measure(".flows");
    eventually("pictures for the tiles in view alone", || {
        let pictures = browser.eval("all('canvas').length").as_u64().unwrap();
        (1..50).contains(&pictures)
    });
    browser.press(['2']);
    browser.until("one('.matrix')?.ariaRowCount == 501 && one('.matrix').ariaColCount == 51");
    measure(".matrix");
    assert!(browser.eval("all('.cell').length").as_u64().unwrap() < 600);
    browser.assert_no_errors();
    stop.raise();
    filming.join().unwrap();
}
