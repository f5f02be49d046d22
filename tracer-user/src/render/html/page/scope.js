// The bar that stays at the top: which process and which time range the page shows.

/** @type {(view: View) => void} */
function showScope(view) {
  const { processes, summary } = view.page;
  const [process, from, to, hint] = [field('process'), field('from'), field('to'), byId('time-hint')];
  fill(process, [
    html('option', { value: '' }, `all (${count(summary.processCount)})`),
    ...processes.map(({ pid, rank, command }, index) =>
      html('option', { value: index }, `${pid}  ${rank ? `${rank}  ` : ''}${briefCommand(command).slice(0, 80)}`),
    ),
  ]);
  process.addEventListener('change', () => view.choose({ process: process.value ? Number(process.value) : null }));
  const recording = field('recording');
  const names = summary.recordings.map((name, index) => html('option', { value: index }, name));
  fill(recording, [html('option', { value: '' }, 'all'), ...names]);
  byId('recording-label').hidden = names.length < 2;
  recording.addEventListener('change', () => view.choose({ recording: recording.value ? Number(recording.value) : null }));

  const takeTimes = () => {
    // A time that was not edited keeps the digits that its field does not show.
    const [start, end] = [from, to].map(({ value }, side) => {
      if (value === clock(view.span[side])) return view.span[side];
      return value.trim() ? parseTime(value) : side * summary.duration;
    });
    if (start !== null && end !== null && start < Math.min(end, summary.duration)) {
      view.choose({ range: view.rangeOf(start, end) });
      draw();
    } else {
      fill(hint, [
        `Give times such as 90, 500ms, 1.5s or 1h30m, the earlier first. The trace ends at ${clock(summary.duration)}.`,
      ]);
      hint.hidden = false;
    }
  };
  from.addEventListener('change', takeTimes);
  to.addEventListener('change', takeTimes);
  byId('reset').addEventListener('click', () => {
    view.choose({ process: null, range: null, search: '', holder: '' });
    process.focus({ preventScroll: true });
  });

  byId('theme').addEventListener('click', () => {
    const { style } = document.documentElement;
    const isDark = style.colorScheme
      ? style.colorScheme === 'dark'
      : matchMedia('(prefers-color-scheme: dark)').matches;
    style.colorScheme = isDark ? 'light' : 'dark';
  });

  const draw = () => {
    const { chosen } = view;
    process.value = String(chosen.process ?? '');
    // An open end stays empty, or what is typed there next would be added to it.
    [from.value, to.value] = view.span.map((time, side) => (time === side * summary.duration ? '' : clock(time)));
    recording.value = String(chosen.recording ?? '');
    hint.hidden = true;
    field('reset').disabled = chosen.process === null && chosen.range === null && chosen.search + chosen.holder === '';
  };
  view.watch(['process', 'recording', 'range', 'search', 'holder'], draw);
}
