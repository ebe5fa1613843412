// An ordinary dockerode program that knows nothing of dockgate.
//
//   node dockerode.js IMAGE NAME
//
// IMAGE is a busybox in a registry that takes pushes. Every object's name starts with NAME.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { PassThrough } = require("node:stream");
const { buffer, text } = require("node:stream/consumers");
const Docker = require("dockerode");

const [image, name] = process.argv.slice(2);
const docker = new Docker();
const Labels = { program: name };
const filters = { label: [`program=${name}`] };

// progress waits for the end of a pull, push, load or build, and returns its messages.
async function progress(stream) {
  const messages = await new Promise((resolve, reject) =>
    docker.modem.followProgress(stream, (error, all) => (error ? reject(error) : resolve(all))),
  );
  assert.deepEqual(messages.filter((message) => message.error), []);
  return messages;
}

// demultiplex reads a container's stream to its end.
async function demultiplex(stream) {
  const [stdout, stderr] = [new PassThrough(), new PassThrough()];
  docker.modem.demuxStream(stream, stdout, stderr);
  await once(stream, "end");
  return { stdout: await text(stdout.end()), stderr: await text(stderr.end()) };
}

// run returns the output of a command that must succeed.
async function run(image, command, options = {}) {
  const output = new PassThrough();
  const [result, container] = await docker.run(image, command, output, { Labels, ...options });
  const printed = (await text(output)).trim(); // which can end after the container
  await container.remove();
  assert.equal(result.StatusCode, 0, printed);
  return printed;
}

async function exec(container, Cmd, input) {
  const process = await container.exec({ Cmd, Env: ["A=1", "B=2"], AttachStdin: !!input, AttachStdout: true, AttachStderr: true });
  const stream = await process.start({ hijack: true, stdin: !!input });
  if (input) {
    stream.end(input);
  }
  const output = await demultiplex(stream);
  return { ...output, code: (await process.inspect()).ExitCode };
}

async function startServer(network, volume) {
  const server = await docker.createContainer({
    name: `${name}-web`,
    Image: image,
    Cmd: ["sh", "-c", "echo hello >/data/index.html; echo serving; exec httpd -f -p 8080 -h /data"],
    Env: ["COLOR=blue", "SIZE=large"],
    Labels,
    ExposedPorts: { "8080/tcp": {} },
    HostConfig: { Binds: [`${volume}:/data`], NetworkMode: network, PortBindings: { "8080/tcp": [{ HostPort: "" }] } },
    NetworkingConfig: { EndpointsConfig: { [network]: { Aliases: ["web"] } } },
  });
  await server.start();
  const logs = await server.logs({ follow: true, stdout: true, stderr: true });
  assert.match(String(await once(logs, "data")), /serving/);
  logs.destroy();
  return server;
}

async function useServer(server, network) {
  const details = await server.inspect();
  assert.equal(details.Name, `/${name}-web`);
  assert.equal(details.Config.Image, image);
  assert.deepEqual(details.HostConfig.Binds, [`${name}-data:/data`]);
  assert.deepEqual((await docker.listContainers({ all: true, filters })).map((row) => row.Names), [[`/${name}-web`]]);

  const fetchPage = ["sh", "-c", "until wget -qO- web:8080 2>/dev/null; do sleep 0.1; done"];
  assert.equal(await run(image, fetchPage, { HostConfig: { NetworkMode: network } }), "hello");
  const page = await fetch(`http://127.0.0.1:${details.NetworkSettings.Ports["8080/tcp"][0].HostPort}/`);
  assert.equal(await page.text(), "hello\n");

  const script = "echo $A $B $COLOR; echo oops >&2; exit 3";
  assert.deepEqual(await exec(server, ["sh", "-c", script]), { stdout: "1 2 blue\n", stderr: "oops\n", code: 3 });
  assert.equal((await exec(server, ["tr", "a-z", "A-Z"], "quiet")).stdout, "QUIET");

  await server.putArchive(await buffer(await server.getArchive({ path: "/data/index.html" })), { path: "/tmp" });
  assert.equal((await exec(server, ["cat", "/tmp/index.html"])).stdout, "hello\n");
  const { headers } = await server.infoArchive({ path: "/tmp/index.html" });
  assert.equal(JSON.parse(atob(headers["x-docker-container-path-stat"])).size, 6);
  assert.ok((await server.changes()).some((change) => change.Path === "/tmp/index.html"));

  assert.match(JSON.stringify((await server.top()).Processes), /httpd/);
  assert.equal((await server.stats({ stream: false })).name, `/${name}-web`);
  await server.update({ CpuShares: 512 });
  assert.equal((await server.inspect()).HostConfig.CpuShares, 512);
  await server.pause();
  assert.equal((await server.inspect()).State.Paused, true);
  await server.unpause();
}

async function joinSecondNetwork(server) {
  const second = await docker.createNetwork({ Name: `${name}-front`, Driver: "bridge", CheckDuplicate: true, Labels });
  await second.connect({ Container: server.id, EndpointConfig: { Aliases: ["shop", "store"] } });
  assert.deepEqual(Object.values((await second.inspect()).Containers).map((member) => member.Name), [`${name}-web`]);
  await second.disconnect({ Container: server.id, Force: true });
  assert.deepEqual((await second.inspect()).Containers, {});
  await second.remove();
}

async function commitAndPush(server) {
  const changes = ['CMD ["cat", "/tmp/index.html"]', "ENV MADE=here"];
  const { Id } = await server.commit({ repo: `${name}-saved`, tag: "1", comment: "a note", author: "someone", changes });
  const saved = docker.getImage(`${name}-saved:1`);
  const details = await saved.inspect();
  assert.deepEqual([details.Id, details.Comment, details.Config.Cmd], [Id, "a note", ["cat", "/tmp/index.html"]]);
  assert.ok(details.Config.Env.includes("MADE=here"));
  assert.deepEqual((await saved.history())[0].Tags, [`${name}-saved:1`]);

  const repo = `${image.split("/")[0]}/${name}/saved`;
  await saved.tag({ repo, tag: "1" });
  await progress(await docker.getImage(repo).push({ tag: "1", authconfig: {} }));
  await docker.getImage(`${repo}:1`).remove();

  const archive = await buffer(await saved.get());
  await saved.remove({ force: true });
  await assert.rejects(saved.inspect(), { statusCode: 404 });
  await progress(await docker.loadImage(archive));
  assert.equal((await saved.inspect()).Id, Id);
  await saved.remove();

  await progress(await docker.pull(`${repo}:1`));
  assert.equal(await run(`${repo}:1`, [], { HostConfig: { NetworkMode: "none" } }), "hello");
  await docker.getImage(`${repo}:1`).remove();
}

// build uses the classic builder for version "1", and BuildKit with a session for "2".
async function build(version) {
  const t = `${name}-built:${version}`;
  // Host-wide users share a cache, and testcontainers.js builds and removes the same stages.
  const options = { t, version, nocache: true, buildargs: { IMAGE: image, WORD: name + version }, labels: Labels, networkmode: "none" };
  await progress(await docker.buildImage({ context: `${__dirname}/context`, src: ["Dockerfile", "greeting"] }, options));
  assert.equal(await run(t, ["cat", "/greeting"], { HostConfig: { NetworkMode: "none" } }), `hello\r\n${name}${version}`);
  assert.deepEqual((await docker.listImages({ filters: { reference: [t] } })).flatMap((row) => row.RepoTags), [t]);
  await docker.getImage(t).remove();
}

async function main() {
  assert.equal(String(await docker.ping()), "OK");
  await progress(await docker.pull(image));
  const network = await docker.createNetwork({ Name: `${name}-back`, Labels });
  await docker.createVolume({ Name: `${name}-data`, Labels });
  assert.deepEqual((await docker.listNetworks({ filters })).map((row) => row.Name), [`${name}-back`]);
  assert.deepEqual((await docker.listVolumes({ filters })).Volumes.map((row) => row.Name), [`${name}-data`]);

  const server = await startServer(`${name}-back`, `${name}-data`);
  await useServer(server, `${name}-back`);
  await joinSecondNetwork(server);
  await commitAndPush(server);
  await build("1");
  await build("2");

  const events = await docker.getEvents({ filters: { ...filters, event: ["die"] } });
  await server.stop({ t: 0 });
  assert.equal(JSON.parse(await once(events, "data")).Actor.Attributes.name, `${name}-web`);
  events.destroy();
  assert.equal((await server.wait()).StatusCode, 137);
  await server.rename({ name: `${name}-old` });
  assert.equal((await docker.getContainer(`${name}-old`).inspect()).Id, server.id);
  assert.deepEqual((await docker.pruneContainers({ filters })).ContainersDeleted, [server.id]);
  await assert.rejects(server.inspect(), { statusCode: 404 });
  await network.remove();
  await docker.getVolume(`${name}-data`).remove({ force: true });
  assert.deepEqual((await docker.listVolumes({ filters })).Volumes, []);
  console.log("done");
  process.exit(); // dockerode leaves the session of a BuildKit build open
}

main();
