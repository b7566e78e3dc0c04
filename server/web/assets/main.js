// Chooses the view that the address names, and keeps it fresh. A view is {element, refresh}.
import {call, setToken} from './api.js';
import {card, html, quiet, show} from './dom.js';
import {runView} from './run.js';
import {runsView} from './runs.js';
import {workersView} from './workers.js';

const REFRESH_MS = 1000;
const VIEWS = new Map([['runs', runsView], ['run', runView], ['workers', workersView]]);

const main = document.querySelector('main');
const trouble = document.getElementById('trouble');
const namespaces = document.getElementById('namespace');
let current;

function askForToken(message) {
  const input = html('input', {type: 'password', required: '', pattern: '\\s*[!-~]+\\s*', 'aria-label': 'Token'});
  const submit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    navigate();
  };
  const first = sessionStorage.getItem('token') === null;
  main.replaceChildren(card('This server needs a token',
    quiet(first ? 'It must have the read right. It is kept until this tab is closed.' : message),
    html('form.row', {submit}, input, html('button', {}, 'Sign in'))));
  input.focus();
}

async function listNamespaces(chosen) {
  const names = (await call('ListNamespaces')).namespaces.map((each) => each.name);
  show(namespaces, [...new Set([...names, chosen])].map((name) => html('option', {}, name)));
  namespaces.value = chosen;
}

async function keepFresh(view, namespace) {
  for (let listed = false; view === current; await new Promise((wake) => setTimeout(wake, REFRESH_MS))) {
    if (document.hidden && listed) continue;
    try {
      if (!listed) await listNamespaces(namespace);
      listed = true;
      await view.refresh();
      if (view === current) trouble.hidden = true;
    } catch (error) {
      if (view !== current) return;
      trouble.textContent = error.message;
      trouble.hidden = error.status === 401;
      if (error.status === 401) return askForToken(error.message);
    }
  }
}

function partsOfAddress() {
  try {
    return location.hash.split('/').slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function navigate() {
  const [name, namespace = 'default', ...rest] = partsOfAddress();
  for (const page of ['runs', 'workers']) {
    const anchor = document.getElementById(`to-${page}`);
    anchor.href = `#/${page}/${encodeURIComponent(namespace)}`;
    anchor.classList.toggle('here', (page === 'workers') === (name === 'workers'));
  }
  document.title = name === 'run' ? `${rest[0]} · Swarmflow` : 'Swarmflow';
  current = (VIEWS.get(name) ?? runsView)(namespace, ...rest);
  main.replaceChildren(current.element);
  keepFresh(current, namespace);
}

namespaces.addEventListener('change', () => {
  location.hash = `#/${partsOfAddress()[0] === 'workers' ? 'workers' : 'runs'}/${encodeURIComponent(namespaces.value)}`;
});
addEventListener('hashchange', navigate);
navigate();
