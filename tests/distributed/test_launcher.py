"""The cluster files and the CloudFormation template, checked without a call to AWS."""

import json
import re
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import botocore.session
import pytest
import yaml
from botocore.validate import ParamValidator
from ray.autoscaler._private.util import prepare_config, validate_config

from cachedsum.config.sweep import Resources
from cachedsum.distributed import hardware
from tests.clusters import s3_environment

ROOT = Path(__file__).parents[2]
TEMPLATE = ROOT / "cluster/aws-account.yaml"
ACCOUNT = yaml.safe_load(TEMPLATE.read_text())


def load(name):
    """With Ray's defaults filled in, as `ray up` would see it."""
    return prepare_config(yaml.safe_load((ROOT / name).read_text()))


def resources(kind):
    return [resource["Properties"] for resource in ACCOUNT["Resources"].values() if resource["Type"] == f"AWS::{kind}"]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster/on-premises.yaml"])
def test_a_cluster_file_is_valid_private_and_quiet(name):
    config = load(name)
    validate_config(config)
    commands = " ".join(command for key in config if key.endswith("_commands") for command in config[key])
    assert config["auth_mode"] == "token" and "RAY_AUTH_MODE" not in commands
    assert "0.0.0.0" not in commands and "http" not in commands
    head = config["head_start_ray_commands"][-1]
    assert "--dashboard-host=127.0.0.1" in head and "--disable-usage-stats" in head and "--autoscaling-config" in head
    assert "RAY_USAGE_STATS_REPORT_URL=disabled" in commands
    assert "." not in config["file_mounts"].values()


def test_aws_nodes_are_valid_requests_and_safe():
    config = load("cluster.yaml")
    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for name, kind in config["available_node_types"].items():
        node = kind["node_config"]
        report = ParamValidator().validate(node | {"MinCount": 1, "MaxCount": 1}, shape)
        assert not report.has_errors(), report.generate_report()
        assert node["MetadataOptions"]["HttpTokens"] == "required"
        assert all(
            disk["Ebs"]["Encrypted"] & disk["Ebs"]["DeleteOnTermination"] for disk in node["BlockDeviceMappings"]
        )
        assert ("InstanceMarketOptions" in node) == node["InstanceType"].startswith("g5.") == (name != "head")
        assert kind.get("min_workers", 0) == 0
    # Ray's schema accepts any key here, so a typing error would silently leave the default.
    assert config["provider"].keys() == {"type", "region", "cache_stopped_nodes"}
    assert config["provider"]["cache_stopped_nodes"] is False
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_versions_are_pinned():
    config = load("cluster.yaml")
    assert any(re.fullmatch(r"ray\[.*\]==[\d.]+", requirement) for requirement in requires("cachedsum"))
    [pins] = config["cluster_synced_files"]
    assert "torch==" in config["head_setup_commands"][-2] and config["head_setup_commands"][-1].endswith(f"> {pins}")
    assert f"-r {pins}" in config["worker_setup_commands"][-1]


@pytest.mark.slow
def test_the_template_is_clean():
    assert subprocess.run([Path(sys.executable).with_name("cfn-lint"), TEMPLATE]).returncode == 0


def test_the_template_grants_little():
    allowed = re.compile(ACCOUNT["Parameters"]["AdminCidr"]["AllowedPattern"])
    assert allowed.match("203.0.113.7/32") and not any(map(allowed.match, ["0.0.0.0/0", "0.0.0.0/1", "::/0"]))
    [bucket] = resources("S3::Bucket")
    assert all(bucket["PublicAccessBlockConfiguration"].values()) and bucket["BucketEncryption"]

    roles = resources("IAM::Role")
    assert all(role["ManagedPolicyArns"] == [{"Ref": "BucketAccess"}] for role in roles)
    policies = resources("IAM::ManagedPolicy") + [policy for role in roles for policy in role.get("Policies", [])]
    for statement in (statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]):
        if "s3:" in str(statement["Action"]):
            assert "Bucket" in str(statement["Resource"])
        elif statement["Resource"] == "*":
            assert "Condition" in statement or statement["Action"] == "ec2:Describe*"


@pytest.fixture
def mock_of_aws():
    from moto import mock_aws

    with mock_aws():
        yield


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Tried to parse")
def test_rays_launcher_starts_nodes_in_the_stack_on_a_mock_of_aws(mock_of_aws, tmp_path, monkeypatch):
    import boto3
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    monkeypatch.setenv("HOME", str(tmp_path))  # for the SSH key that Ray makes
    for name, value in s3_environment(0).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    ec2 = boto3.client("ec2")
    image = ec2.describe_images()["Images"][0]["ImageId"]
    boto3.client("ssm").put_parameter(Name="image", Value=image, Type="String")
    boto3.client("cloudformation").create_stack(
        StackName="cachedsum",
        TemplateBody=json.dumps(ACCOUNT).replace(ACCOUNT["Parameters"]["Image"]["Default"], "image"),
        Parameters=[{"ParameterKey": "AdminCidr", "ParameterValue": "203.0.113.7/32"}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    assert all(subnet["MapPublicIpOnLaunch"] for subnet in resources("EC2::Subnet"))
    for subnet in ec2.describe_subnets()["Subnets"]:  # the mock overlooks that property
        ec2.modify_subnet_attribute(SubnetId=subnet["SubnetId"], MapPublicIpOnLaunch={"Value": True})
    config = AWSNodeProvider.fillout_available_node_types_resources(load("cluster.yaml"))
    config = AWSNodeProvider.bootstrap_config(config)
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for kind in config["available_node_types"].values():
        [instance] = provider.create_node(kind["node_config"], {}, 1).values()
        [group] = ec2.describe_security_groups(GroupIds=kind["node_config"]["SecurityGroupIds"])["SecurityGroups"]
        ranges = [ip_range["CidrIp"] for rule in group["IpPermissions"] for ip_range in rule["IpRanges"]]
        assert ranges == ["203.0.113.7/32"]
        assert (instance.image_id, instance.vpc_id) == (image, group["VpcId"])
    assert not [role for role in boto3.client("iam").list_roles()["Roles"] if "ray" in role["RoleName"]]

    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    monkeypatch.setattr(hardware, "live_nodes", lambda: [{"memory": 1e9}])
    found = hardware.Hardware.find(Resources(), hardware.launchable_nodes())
    assert (found.device, found.encoders(), found.has_worker) == ("cuda", 8, False)
