// Chooses the view that the address names, and keeps it fresh. A view is {load, render}.
import {call} from './api.js';
import {html, patch} from './dom.js';
import {address, page, parseAddress} from './page.js';
import {runView} from './run.js';
import {runsView} from './runs.js';
import {schedulesView} from './schedules.js';
import {compareView} from './training/compare.js';
import {button, card, quiet, time} from './widgets.js';
import {workersView} from './workers.js';

const REFRESH_MS = 1000;
const VIEWS = new Map([
  ['runs', runsView], ['run', runView], ['compare', compareView], ['workers', workersView], ['schedules', schedulesView],
]);

let namespaces = [];
let screen;  // What the address names, with its view once it has loaded.
let changingToken = false;
let pressedAt = -Infinity;

const pathOf = ({name, namespace, rest}) => address([name, namespace, ...rest]);
const hasToken = () => sessionStorage.getItem('token') !== null;

function setToken(token) {
  if (token === null) sessionStorage.removeItem('token');
  else sessionStorage.setItem('token', token);
  namespaces = [];
  // Only a run's address is worth an error. For the rest, the new token's own namespace is chosen.
  if (hasToken() && screen.name !== 'run' && screen.name !== 'compare' && changingToken) history.replaceState(null, '', address([screen.name]));
  changingToken ||= !hasToken();
  navigate();
}

function tokenForm() {
  const submit = (event) => {
    event.preventDefault();
    setToken(event.target.token.value.trim());
  };
  return card('This server needs a token',
    quiet(hasToken() ? screen.error.message : 'It must have the read right. It is kept until this tab is closed.'),
    html('form.row', {submit},
      html('input', {name: 'token', type: 'password', required: true, autofocus: true, pattern: '\\s*[!-~]+\\s*', 'aria-label': 'Token'}),
      html('button', {}, 'Sign in')));
}

function header({name, namespace, query}) {
  const section = ['workers', 'schedules'].includes(name) ? name : 'runs';
  const here = section === 'runs' && query.get('status') === 'stuck' ? 'stuck' : section;
  const tab = (own, text, href = address([own, namespace])) => html(own === here ? 'a.here' : 'a', {href}, text);
  const change = ({target}) => {
    location.hash = address([section, target.value]);
  };
  const options = [...new Set([...namespaces, namespace])];
  return html('header', {},
    html('a.brand', {href: '#/'}, html('img', {src: 'icon.svg', alt: '', width: 22, height: 22}), 'Swarmflow'),
    html('nav', {}, tab('runs', 'Runs'), tab('stuck', 'Stuck', address(['runs', namespace], {status: 'stuck'})),
      tab('workers', 'Queues and workers'), tab('schedules', 'Schedules')),
    html('label', {}, 'Namespace ',
      html('select', {key: options.join(), value: namespace, change}, options.map((each) => html('option', {value: each}, each)))),
    hasToken() && button('Change token', () => setToken(null)));
}

function render(view) {
  try {
    return view.render();
  } catch (error) {
    return html('p.notice.bad', {}, `This cannot be shown (${error.message}). swarmctl has the same data.`);
  }
}

// Nothing moves while a button is down, so that its click lands where it began.
page.draw = () => {
  if (performance.now() - pressedAt < 2000) return;
  const {error, view, loadedAt} = screen;
  const locked = error?.status === 401;
  page.width = Math.min(document.documentElement.clientWidth, 1240) - (innerWidth < 700 ? 50 : 90);
  patch(document.body, [
    header(screen),
    error && !locked && html('p', {id: 'trouble', role: 'alert'}, error.message, page.stale && [' This is what it said at ', time(loadedAt), '.']),
    html(page.stale ? 'main.stale' : 'main', {key: pathOf(screen)}, locked ? tokenForm() : view && render(view)),
  ]);
};

async function openView(own, named) {
  if (namespaces.length === 0) namespaces = (await call('ListNamespaces')).namespaces.map((each) => each.name);
  own.namespace = named ?? (namespaces.includes('default') ? 'default' : (namespaces[0] ?? 'default'));
  const {may_act: mayAct} = await call('DescribeAccess', {name: own.namespace});
  if (own === screen) page.mayAct = mayAct;
  return VIEWS.get(own.name)(own.namespace, own.query, ...own.rest);
}

async function keepFresh(own, named) {
  for (let view; own === screen && own.error?.status !== 401; await new Promise((wake) => setTimeout(wake, REFRESH_MS))) {
    if (document.hidden && own.view) continue;
    try {
      view ??= await openView(own, named);
      await view.load();
      Object.assign(own, {view, error: undefined, loadedAt: Date.now()});
    } catch (error) {
      own.error = error;
    }
    if (own !== screen) return;
    page.stale = Boolean(own.error && own.loadedAt);
    page.draw();
  }
}

function navigate() {
  const {parts: [name, named, ...rest], query} = parseAddress();
  const next = {name: VIEWS.has(name) ? name : 'runs', namespace: named ?? screen?.namespace ?? 'default', rest, query};
  // While only the query changes, as when a filter is typed, the view before stays until this one has loaded.
  const same = namespaces.length > 0 && pathOf(screen) === pathOf(next);
  if (!same) {
    page.opened.clear();
    scrollTo(0, 0);
  }
  screen = same ? {...screen, ...next} : next;
  page.stale &&= same;
  document.title = name === 'run' ? `${rest[0]} · Swarmflow` : 'Swarmflow';
  if (!same) page.draw();
  keepFresh(screen, named);
}

addEventListener('pointerdown', () => {
  pressedAt = performance.now();
});
for (const event of ['pointerup', 'pointercancel', 'change']) {
  addEventListener(event, () => {
    pressedAt = -Infinity;
    setTimeout(page.draw);
  });
}
addEventListener('resize', page.draw);
addEventListener('hashchange', navigate);
navigate();
