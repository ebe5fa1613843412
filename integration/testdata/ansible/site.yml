# An ordinary playbook that knows nothing of dockgate. It takes the variables image, prefix, folder and port.
- hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: network
      community.docker.docker_network:
        name: "{{ prefix }}-back"
        labels: {tier: back}

    - name: volume
      community.docker.docker_volume:
        name: "{{ prefix }}-data"
        labels: {tier: back}

    - name: db, with a named and an anonymous volume
      community.docker.docker_container:
        name: "{{ prefix }}-db"
        image: "{{ image }}"
        command: [httpd, -f, -h, /data]
        volumes: ["{{ prefix }}-data:/data", /anonymous]
        labels: {com.docker.compose.project: "{{ prefix }}"}
        comparisons: {volumes: strict}

    - name: web, with binds, a link and a published port
      community.docker.docker_container:
        name: "{{ prefix }}-web"
        image: "{{ image }}"
        command: [httpd, -f, -h, /site]
        volumes: ["{{ folder }}:/all", "{{ folder }}/site:/site:ro"]
        mounts:
          - {type: bind, source: "{{ folder }}/site", target: /again, read_only: true}
          - {type: volume, source: "{{ prefix }}-data", target: /data}
        links: ["{{ prefix }}-db:store"]
        published_ports: ["{{ port }}:80"]
        comparisons: {volumes: strict, mounts: strict, links: strict}

    - name: agent, with the socket and another container's volumes
      community.docker.docker_container:
        name: "{{ prefix }}-agent"
        image: "{{ image }}"
        command: [sleep, "600"]
        volumes: [/var/run/docker.sock:/var/run/docker.sock]
        volumes_from: ["{{ prefix }}-db"]
        networks:
          - {name: "{{ prefix }}-back", aliases: [agent]}
        comparisons: {volumes: strict, volumes_from: strict, networks: strict}
